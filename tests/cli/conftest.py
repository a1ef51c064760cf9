import sys

import pytest

from mcpbridge.cli.main import main


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs the command line in this process, which saves importing the SDK each time."""

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["mcpbridge", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        monkeypatch.setattr("mcpbridge.cli.main.set_up_logging", lambda: None)
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return invoke
