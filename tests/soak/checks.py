"""What the soak holds to be true, and the book in which each call is entered."""

import re
from collections import Counter, defaultdict

ALLOWED_GROWTH = {"memory (MiB)": 40, "heap blocks": 15_000, "descriptors": 6, "threads": 2, "tasks": 8, "children": 0}
"""From the end of warm-up to the end of the run, in each gateway at rest."""
MOST_POOL_THREADS = 100
"""The pool for sync tools follows the peak of such calls in flight, and shrinks only after 30 idle seconds."""

_ERRORS = {
    "did not run": r"did not run|was not sent|Cannot connect to",
    "timed out": r"timed out after",
    "lost its connection": r"lost its connection and may have run",
    "unconfirmed 404": r"may have run: it answered HTTP 404",  # restarted, then harmed again before it answered a ping
    "question refused": r"does not say whose it is|no longer waiting for that answer|call that asked has",
}
_STRAY = re.compile(
    r"Traceback|Exception in |never retrieved|never awaited|Task was destroyed|Warning:|ExceptionGroup"
    r"|Error in |Session termination|Failed to send|ASGI callable|ResourceError|gave up"
)


class Book:
    def __init__(self):
        self.outcomes, self.disturbances = Counter(), Counter()
        self.violations = defaultdict(list)
        self.slowest = Counter()
        """In seconds, by upstream."""
        self._must_have_run, self._must_not_have_run = set(), set()
        self._generations = {}

    def violation(self, kind, detail):
        self.violations[kind].append(detail)

    def began(self, token, generation):
        """`generation` counts the credentials that its caller has had."""
        self._generations[token] = generation

    def answered(self, token, text):
        self.outcomes["answered"] += 1
        self._must_have_run.add(token)
        if text != token:
            self.violation("crossed", f"{token} was answered with {text[:100]!r}")

    def failed(self, token, tool, text, *, healthy):
        kind = next((kind for kind, pattern in _ERRORS.items() if re.search(pattern, text)), None)
        self.outcomes[f"error: {kind or 'other'}"] += 1
        if healthy:
            self.violation("healthy call failed", f"{token} to {tool}: {text[:300]}")
        elif kind is None:
            self.violation("unknown error", f"{token} to {tool}: {text[:300]}")
        if kind == "did not run":
            self._must_not_have_run.add(token)

    def never_sent(self, token):
        self._must_not_have_run.add(token)

    def check_ledger(self, lines):
        """Hold what the callers were told against what the upstreams ran."""
        runs = Counter(lines)
        for line, times in runs.items():
            if times > 1:
                self.violation("repeated", f"{line} ran {times} times")
        for token in self._must_have_run - runs.keys():
            self.violation("never ran", f"{token} was answered, and no upstream ran it")
        for token in self._must_not_have_run & runs.keys():
            self.violation("ran after all", f"{token} was said not to have run")

    def check_credentials(self, lines):
        """Hold the credential that each call came with against its caller. Returns the callers of each process."""
        callers, logged = defaultdict(set), set()
        for token, credential, process in map(str.split, lines):
            caller, (owner, generation, *_) = token.partition("-")[0], [*credential.split("."), 0]
            if owner != caller:
                self.violation("mix-up", f"{token} reached {process} with the credential of {owner}")
            elif int(generation) < self._generations[token]:
                self.violation("old credential", f"{token} reached {process} with one that had been replaced")
            callers[process].add(caller)
            logged.add(token)
        for token in self._must_have_run - logged:
            self.violation("no credential", f"{token} was answered, and no upstream logged its credential")
        return callers

    def check_log(self, name, lines):
        for line in filter(_STRAY.search, lines):
            self.violation("stray output", f"{name}: {line[:300]}")

    def check_flat(self, name, warm, last):
        for measure in grown(warm, last):
            detail = f" {dict(Counter(last['task names']) - Counter(warm['task names']))}" * (measure == "tasks")
            self.violation(f"leak of {measure}", f"{name}: {warm[measure]} -> {last[measure]}{detail}")


def grown(warm, last):
    measures = [measure for measure, allowed in ALLOWED_GROWTH.items() if last[measure] > warm[measure] + allowed]
    return measures + ["pool threads"] * (last["pool threads"] > MOST_POOL_THREADS)
