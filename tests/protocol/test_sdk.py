"""What stands for the SDK's names before it has loaded is what the SDK has."""

import mcp_types
import mcp_types.version
import pytest

from mcpbridge.protocol import sdk


def test_each_constant_is_the_sdks():
    ours = {name: value for name, value in vars(sdk).items() if name.isupper() and name[0] != "_"}
    for name in ("TYPE_CHECKING", *sdk._MODULES):  # those load on first use
        ours.pop(name, None)
    theirs = vars(mcp_types) | vars(mcp_types.version)
    assert ours == {name: theirs[name] for name in ours}


def test_each_class_is_found():
    for name, module in sdk._MODULES.items():
        assert getattr(sdk, name) is getattr(pytest.importorskip(module), name)
    assert not hasattr(sdk, "NoSuchName")
