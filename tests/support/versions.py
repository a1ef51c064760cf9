"""For tests of what a dependency does differently at its lowest declared version."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def needs(package, lowest, reason):
    return pytest.mark.skipif(Version(version(package)) < Version(lowest), reason=f"{package} < {lowest} {reason}")
