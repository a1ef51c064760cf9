import ast
from pathlib import Path

import mcpbridge
from mcpbridge.core.exports import EXPORTS
from tests.promises.surface import PINNED, surface


def test_nothing_that_was_promised_has_gone_and_nothing_is_public_by_accident():
    pinned, current = PINNED.read_text().splitlines(), surface()
    assert [line for line in pinned if line not in current] == [], "This breaks a promise: see CONTRIBUTING.md."
    assert [line for line in current if line not in pinned] == [], "Run `python -m tests.promises.surface`."


def test_type_checkers_see_the_names_that_load():
    imports = [
        node for node in ast.walk(ast.parse(Path(mcpbridge.__file__).read_text())) if type(node) is ast.ImportFrom
    ]
    declared = {each.asname: node.module for node in imports for each in node.names if each.asname}
    assert declared == {**EXPORTS, "__version__": "mcpbridge.core.version"}
