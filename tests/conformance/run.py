"""Runs the official conformance suite on the server, the gateway and the client, and prints the three counts.

python -m tests.conformance.run [server] [gateway] [client]
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.support.peers import node_program
from tests.support.processes import CLI, ROOT, free_port, listener

REVISIONS = ("2025-11-25", "2026-07-28")
REQUIRED = {"server": (30, 37), "client": (18, 32)}
# Generous, since a busy machine must not fail what an idle one passes.
SCENARIO_SECONDS, SUITE_SECONDS = 120, 900
PARTS = ("server", "gateway", "client")
DRIVER = shlex.join([sys.executable, str(Path(__file__).with_name("driver.py"))])


def suite(*arguments):
    command = node_program("conformance", *arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=SUITE_SECONDS)


def scenarios(*arguments):
    return suite(*arguments, "--timeout", SCENARIO_SECONDS * 1000)


def required(side, revision):
    listing = suite("list", "--requirements", revision).stdout
    block = re.search(rf"{side.title()} scenarios.*\n((?:  - .+\n)+)", listing)
    if block is None:
        sys.exit(f"The suite lists no {side} scenarios for {revision}. Run `make conformance`.")
    names, expected = re.findall(r"- (\S+)", block[1]), REQUIRED[side][REVISIONS.index(revision)]
    if len(names) != expected:
        sys.exit(f"The suite lists {len(names)} {side} scenarios for {revision}, not {expected}.")
    return names


def problems_in(folder, scenario):
    """What the suite recorded against a scenario. A warning counts, and so does a scenario that checked nothing."""
    files = list(Path(folder).glob(f"{scenario}-[0-9][0-9][0-9][0-9]-*/checks.json"))
    checks = [check for file in files for check in json.loads(file.read_text(encoding="utf-8"))]
    bad = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
    if not bad and not any(check["status"] == "SUCCESS" for check in checks):
        return ["no check ran"]
    return [f"{check['id']}: {check.get('errorMessage') or check['description']}" for check in bad]


def check_server(url, revision):
    with tempfile.TemporaryDirectory() as folder:
        scenarios("server", "--url", url, "--requirements", revision, "-o", folder)
        return {name: problems_in(folder, f"server-{name}") for name in required("server", revision)}


def check_client(revision):
    def check(name):
        with tempfile.TemporaryDirectory() as folder:
            ran = scenarios("client", "--command", DRIVER, "--scenario", name, "--spec-version", revision, "-o", folder)
            problems = problems_in(folder, name)
        return name, problems + ([ran.stderr[-1500:]] if ran.returncode else [])

    # The suite would start every client at once, and on a small machine some would time out.
    with ThreadPoolExecutor(2) as pool:
        return dict(pool.map(check, required("client", revision)))


@contextmanager
def served(target):
    port = free_port()
    command = [*CLI, "serve", target, "--transport", "http", "--port", port]
    with tempfile.TemporaryFile() as log, listener(command, port, stderr=log):
        yield f"http://127.0.0.1:{port}/mcp"


def check(part):
    if part == "client":
        return {revision: check_client(revision) for revision in REVISIONS}
    with served(ROOT / "servers" / "conformance.py") as url:
        if part == "server":
            return {revision: check_server(url, revision) for revision in REVISIONS}
        with served(url) as gateway:
            return {revision: check_server(gateway, revision) for revision in REVISIONS}


def main(parts):
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"There is no part named {min(unknown)!r}. Choose among: {', '.join(PARTS)}.")
    failed = False
    for part in parts or PARTS:
        results = check(part)
        for revision, outcomes in results.items():
            for name, problems in outcomes.items():
                for problem in problems:
                    failed = True
                    print(f"FAILED {part} {revision} {name}: {problem}")
        passed = {revision: sum(not problems for problems in results[revision].values()) for revision in REVISIONS}
        each = ", ".join(f"{revision}: {passed[revision]} of {len(results[revision])}" for revision in REVISIONS)
        print(f"{part}: {sum(passed.values())} of {sum(map(len, results.values()))} ({each})", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
