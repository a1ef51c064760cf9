"""Runs the official conformance suite on the server, the gateway and the client, and prints the counts.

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
from functools import cache
from pathlib import Path

from tests.support.peers import node_program
from tests.support.processes import CLI, ROOT, free_port, listener

REVISIONS = ("2025-11-25", "2026-07-28")
REQUIRED = {"server": (30, 37), "client": (18, 32)}
TASKS = (
    *("tasks-lifecycle", "tasks-capability-negotiation", "tasks-wire-fields", "tasks-request-state-removal"),
    *("tasks-mrtr-input", "tasks-request-headers", "tasks-dispatch-and-envelope", "tasks-required-task-error"),
    "tasks-mrtr-composition",
)
NEEDS_REFUSAL = "tasks-required-task-error"
# The optional scenarios that have to pass, by the revision that they run with.
OPTIONAL = {
    "server": {
        "2025-11-25": ("server-session-lifecycle", "json-schema-2020-12"),
        "2026-07-28": ("json-schema-2020-12", "http-header-validation", "http-custom-header-server-validation"),
    },
    "client": {
        "2025-03-26": ("auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"),
        "2025-11-25": ("json-schema-2020-12-preservation",),
        "2026-07-28": (
            *("json-schema-2020-12-preservation", "auth/client-credentials-jwt", "auth/client-credentials-basic"),
            *("auth/enterprise-managed-authorization", "auth/wif-jwt-bearer"),
        ),
    },
}
# The rest. docs/explanations/conformance.md says what each gives.
NOT_RUN = re.compile(r"server-sse-polling|tasks-status-notifications|sep-2640-.*|auth/dpop.*")
# Generous, since a busy machine must not fail what an idle one passes.
SCENARIO_SECONDS, SUITE_SECONDS = 120, 900
PARTS = ("server", "gateway", "client")
DRIVER = shlex.join([sys.executable, str(Path(__file__).with_name("driver.py"))])


def suite(*arguments):
    command = node_program("conformance", *arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=SUITE_SECONDS)


def scenarios(*arguments):
    return suite(*arguments, "--timeout", SCENARIO_SECONDS * 1000)


def listed(side, *arguments):
    block = re.search(rf"{side.title()} scenarios.*\n((?:  - .+\n)+)", suite("list", *arguments).stdout)
    if block is None:
        sys.exit(f"The suite lists no {side} scenarios. Run `make conformance`.")
    return re.findall(r"- (\S+)", block[1])


@cache
def required(side, revision):
    names, expected = listed(side, "--requirements", revision), REQUIRED[side][REVISIONS.index(revision)]
    if len(names) != expected:
        sys.exit(f"The suite lists {len(names)} {side} scenarios for {revision}, not {expected}.")
    return names


def require_none_forgotten(side):
    known = set(TASKS).union(*OPTIONAL[side].values(), *(required(side, revision) for revision in REVISIONS))
    if forgotten := [name for name in listed(side) if name not in known and not NOT_RUN.fullmatch(name)]:
        sys.exit(f"The suite has {side} scenarios that are neither run nor accounted for: {', '.join(forgotten)}.")


def problems_in(folder, scenario, *, may_skip=True):
    """What the suite recorded against a scenario. A warning counts, and so does a scenario that checked nothing."""
    files = list(Path(folder).glob(f"{scenario}-[0-9][0-9][0-9][0-9]-*/checks.json"))
    checks = [check for file in files for check in json.loads(file.read_text(encoding="utf-8"))]
    bad_statuses = ("FAILURE", "WARNING") if may_skip else ("FAILURE", "WARNING", "SKIPPED")
    bad = [check for check in checks if check["status"] in bad_statuses]
    # The suite validates the messages of every scenario, even one whose own checks it skips.
    if not bad and not any(check["status"] == "SUCCESS" and check["id"] != "wire-schema-valid" for check in checks):
        return ["no check ran"]
    return [f"{check['id']}: {check.get('errorMessage') or check['description']}" for check in bad]


def check_server(url):
    """The problems of each scenario, by group. A run for a revision includes its optional scenarios."""
    groups = {revision: {} for revision in REVISIONS} | {"tasks": {}, "optional": {}}
    for revision in REVISIONS:
        with tempfile.TemporaryDirectory() as folder:
            scenarios("server", "--url", url, "--requirements", revision, "-o", folder)
            for name in required("server", revision):
                groups[revision][name] = problems_in(folder, f"server-{name}")
            if revision == REVISIONS[-1]:
                groups["tasks"] = {name: problems_in(folder, f"server-{name}", may_skip=False) for name in TASKS}
            for name in OPTIONAL["server"][revision]:
                groups["optional"][f"{name} ({revision})"] = problems_in(folder, f"server-{name}")
    return groups


def client_problems(name, revision):
    with tempfile.TemporaryDirectory() as folder:
        # The suite runs an extension's scenario with a revision only when forced.
        chosen = ["--scenario", name, "--spec-version", revision, "--force"]
        ran = scenarios("client", "--command", DRIVER, *chosen, "-o", folder)
        return problems_in(folder, name) + ([ran.stderr[-1500:]] if ran.returncode else [])


def check_client():
    groups = {revision: {name: (name, revision) for name in required("client", revision)} for revision in REVISIONS}
    groups["optional"] = {
        f"{name} ({revision})": (name, revision) for revision, names in OPTIONAL["client"].items() for name in names
    }
    # The suite would start every client at once, and on a small machine some would time out.
    with ThreadPoolExecutor(2) as pool:
        return {
            group: dict(zip(runs, pool.map(lambda run: client_problems(*run), runs.values()), strict=True))
            for group, runs in groups.items()
        }


@contextmanager
def served(target):
    port = free_port()
    command = [*CLI, "serve", target, "--transport", "http", "--port", port]
    with tempfile.TemporaryFile() as log, listener(command, port, stderr=log):
        yield f"http://127.0.0.1:{port}/mcp"


def problems_of_refusing_gateway(url):
    """By default a gateway waits on behalf of a caller without tasks, where this scenario wants that caller refused."""
    config = {"mcpServers": {"fixtures": {"url": url, "prefix": ""}}, "tasks": {"enforce_required": True}}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gateway.json")
        path.write_text(json.dumps(config))
        with served(path) as gateway:
            scenarios("server", "--url", gateway, "--scenario", NEEDS_REFUSAL, "-o", folder)
        return problems_in(folder, f"server-{NEEDS_REFUSAL}", may_skip=False)


def check(part):
    require_none_forgotten("client" if part == "client" else "server")
    if part == "client":
        return check_client()
    with served(ROOT / "servers" / "conformance.py") as url:
        if part == "server":
            return check_server(url)
        with served(url) as gateway:
            groups = check_server(gateway)
        groups["tasks"][NEEDS_REFUSAL] = problems_of_refusing_gateway(url)
        return groups


def main(parts):
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"There is no part named {min(unknown)!r}. Choose among: {', '.join(PARTS)}.")
    failed = False
    for part in parts or PARTS:
        groups = check(part)
        for group, outcomes in groups.items():
            for name, problems in outcomes.items():
                for problem in problems:
                    failed = True
                    print(f"FAILED {part} {group} {name}: {problem}")
        passed = {group: sum(not problems for problems in outcomes.values()) for group, outcomes in groups.items()}
        each = ", ".join(f"{group}: {passed[group]} of {len(outcomes)}" for group, outcomes in groups.items())
        print(f"{part}: {sum(passed.values())} of {sum(map(len, groups.values()))} ({each})", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
