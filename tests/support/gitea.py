"""Gitea on loopback, and real descriptions, as `make openapi` installs them."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.peers import PEERS
from tests.support.processes import free_port, listener, run

_PACKAGES = PEERS / "descriptions" / "node_modules"
GITHUB = _PACKAGES / "@octokit" / "openapi" / "generated" / "api.github.com.json"
USER = "ann"
_SETTINGS = """\
RUN_MODE = prod
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Error
"""


def examples(suffix="json"):
    return sorted((_PACKAGES / "@readme" / "oas-examples").glob(f"[23].*/{suffix}/*.{suffix}"))


@contextmanager
def gitea():
    """Gives its URL, and a token of USER's."""
    with tempfile.TemporaryDirectory() as folder:
        port, settings = free_port(), Path(folder, "app.ini")
        settings.write_text(_SETTINGS.format(folder=folder, port=port))
        program, options = PEERS / "gitea" / "bin" / "gitea", {"cwd": folder, "env": {"HOME": folder}}
        if os.geteuid() == 0:  # which Gitea refuses. Another user may not be able to reach the checkout
            program = shutil.copy(program, folder)
            for path in (folder, settings):
                shutil.chown(path, "nobody")
            options = {"cwd": folder, "env": {"HOME": folder, "USER": "nobody"}, "user": "nobody", "extra_groups": []}
        command = [program, "--config", settings]

        def manage(*arguments):
            done = run(*command, *arguments, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout.strip()

        manage("migrate")
        account = ["--username", USER]
        manage("admin", "user", "create", *account, "--email", "ann@example.com", "--random-password")
        token = manage("admin", "user", "generate-access-token", *account, "--scopes", "all", "--raw")
        with listener([*command, "web"], port, stdout=subprocess.DEVNULL, **options):
            yield f"http://127.0.0.1:{port}", token.split()[-1]
