"""What `import` and `pack` have left with users. Never edit a sample or a value here to make this pass."""

import json
import shutil
from pathlib import Path

from mcpbridge import load_toolset
from mcpbridge.config import jsonc
from mcpbridge.desktop.ejecting import eject_servers
from tests.support.bundles import NOTES, unpacked
from tests.support.homes import home  # noqa: F401
from tests.support.processes import CLI, ROOT, run

SAMPLES = ROOT / "tests" / "samples"
IMPORTED = SAMPLES / "v1.imported"
"""What importing its mcp.json from Cursor wrote, with CLIENTS_FILE in place of that file's path."""


def test_imported_servers_still_get_their_secrets():
    notes, tracker = (each.server_info.resolve() for each in load_toolset(IMPORTED / "servers.yaml").sources.values())
    assert notes["env"] == {"NOTES_TOKEN": 'made-up "one" \\ #1', "LEVEL": "debug"}
    assert tracker["headers"] == {"Authorization": "Bearer made-up-two"}


def test_imported_servers_still_go_back_as_the_client_had_them(home):  # noqa: F811
    folder = shutil.copytree(IMPORTED, Path("stored"))
    clients_file, notes = home / ".cursor" / "mcp.json", folder / "servers.private" / "imported.json"
    notes.write_text(notes.read_text().replace('"CLIENTS_FILE"', json.dumps(str(clients_file))))
    clients_file.parent.mkdir()
    clients_file.write_text('{\n  "mcpServers": {\n    // At work.\n  }\n}\n')  # a comment stays in the client's file
    eject_servers("cursor", folder / "servers.yaml")
    before, after = (IMPORTED / "mcp.json").read_text(), clients_file.read_text()
    assert jsonc.loads(after) == jsonc.loads(before)
    assert before[before.index("// At work.") :] in after


def test_a_bundle_packed_again_has_the_same_manifest(tmp_path):
    """Its host keeps what the user typed by the keys of `user_config`."""
    for name, content in NOTES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    packed = run(*CLI, "pack", "notes.py", "--author", "Ada", "--version", "1.2.0", cwd=Path.cwd())
    assert packed.returncode == 0, packed.stderr
    _, variables = unpacked("notes.mcpb", tmp_path / "bundle", {"notes_token": "typed"})
    assert variables == {"NOTES_TOKEN": "typed", "GREETING": ""}
    manifest = json.loads((tmp_path / "bundle" / "manifest.json").read_text())
    assert manifest == json.loads((SAMPLES / "v1.manifest.json").read_text())
