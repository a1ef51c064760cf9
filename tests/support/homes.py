"""A fake home folder, so that no test reads or writes a real client's files."""

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Also moves to an empty project folder."""
    folder, project = tmp_path / "home", tmp_path / "project"
    folder.mkdir()
    project.mkdir()
    for name in ("XDG_CONFIG_HOME", "APPDATA", "LOCALAPPDATA", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.chdir(project)
    return folder
