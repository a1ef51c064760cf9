"""The soak: many callers, real gateways, sick upstreams, and a check of every call. The manual has its method."""

import argparse
import asyncio
import json
import logging
import random
import shutil
import sys
import tempfile
import time
import traceback
from itertools import product
from pathlib import Path

from tests.soak import team
from tests.soak.callers import CallFailed, RawCaller, make_callers
from tests.soak.checks import ALLOWED_GROWTH, Book, grown
from tests.soak.stage import FAULTS, SICK, SICK_TIMEOUT, UPSTREAMS, Stage

CALLERS = 50
FULL = {"rounds": 5, "calls": 20_000, "passes": 3, "seconds": 600}
SHORT = {"rounds": 2, "calls": 2_000, "passes": 1, "seconds": 240}
"""Each round has so many calls and passes through all the disturbances. The first round is the warm-up."""
STDIO_SHARE = 0.15
"""Of the calls, for each stdio caller. Left alone, these two would make nearly all of them."""
QUIET_SECONDS = 3.2
"""Longer than a connection is kept for reuse."""


class Soak:
    def __init__(self, folder, seed, plants):
        self.book, self._plants, self._random = Book(), plants, random.Random(seed)
        self.stage = Stage(folder, self.book, plants)
        self.callers = make_callers(CALLERS, stage=self.stage, book=self.book, seed=seed)
        self._on_stdio = [each for each in self.callers if each.transport == "stdio"]
        inspector = RawCaller("inspector", "http", True, unruly=False, stage=self.stage, book=self.book, seed=seed)
        self._inspectors = {"http": inspector, **{each.name: each for each in self._on_stdio}}
        self.samples = []

    async def run(self, rounds, calls, passes, seconds):
        started = time.monotonic()
        try:
            async with asyncio.timeout(seconds):
                await self.stage.start([each.name for each in self._on_stdio])
                await self._await_upstreams()
                await asyncio.gather(*(each.open() for each in self.callers))
                for number in range(1, rounds + 1):
                    await self._round(calls, passes)
                    if "leak" in self._plants and number > 1:
                        await self._inspectors["http"].ask_gateway("leak", {})
                    self.samples.append(await self._sample_at_rest())
                    made, took = self.book.outcomes.total(), time.monotonic() - started
                    print(f"Round {number} of {rounds}: {made:,} calls in {took:.0f} s.", flush=True)
            for name in self._inspectors:
                self.book.check_flat(name, self.samples[0][name], self.samples[-1][name])
        except TimeoutError:
            self.book.violation("unfinished", f"the run, or a step of it, ran out of time ({seconds} s in all)")
        except Exception:
            self.book.violation("unfinished", traceback.format_exc())
        finally:
            try:
                await asyncio.gather(*(each.close() for each in [*self.callers, self._inspectors["http"]]))
                await self.stage.stop()
            finally:
                await self.stage.clear()
        for log in self.stage.folder.glob("*.log"):
            self.book.check_log(log.stem, log.read_text().splitlines())
        self.book.check_ledger(self.stage.ledger.read_text().splitlines())

    def _disturbances(self, passes):
        """Every fault on every sick upstream, every misdeed on every transport and era, and each kind of edit."""
        stage, chosen = self.stage, []
        for _ in range(passes):
            for upstream, fault in product(SICK, FAULTS):
                chosen.append((stage.harm, upstream, fault, SICK_TIMEOUT * self._random.uniform(1.1, 1.6)))
            unruly = [each for each in self.callers if each.unruly]
            self._random.shuffle(unruly)
            for caller in {(type(each), each.transport, each.modern): each for each in unruly}.values():
                chosen += [(caller.misbehave, misdeed) for misdeed in caller.misdeeds]
            chosen += [(stage.edit_config, how) for how in ("change a server", "add a server", "break")]
        self._random.shuffle(chosen)
        return chosen

    async def _round(self, calls, passes):
        """Disturbances fall due by the count of calls, so a slow machine sees as many as a fast one."""
        waiting = self._disturbances(passes)
        step, made = 0.9 * calls / len(waiting), 0
        total, on_stdio = len(waiting), dict.fromkeys(self._on_stdio, 0)

        async def lane(caller):
            nonlocal made
            while made < calls:
                if caller in on_stdio:
                    if on_stdio[caller] > made * STDIO_SHARE:
                        await asyncio.sleep(0.1)
                        continue
                    on_stdio[caller] += 1
                made += 1
                if waiting and made >= (total - len(waiting) + 1) * step:
                    disturb, *arguments = waiting.pop()
                    group.create_task(disturb(*arguments))
                await caller.call_at_random()

        async with asyncio.TaskGroup() as group:
            for caller in self.callers:
                for _ in range(caller.lanes):
                    group.create_task(lane(caller))

    async def _await_upstreams(self):
        """Every upstream must answer through every gateway, whatever was done to it."""

        async def reach(name, inspector, upstream):
            deadline = time.monotonic() + 45
            while True:
                try:
                    return await inspector.reach(upstream)
                except CallFailed as error:
                    if time.monotonic() > deadline:
                        return self.book.violation("no recovery", f"{upstream.name} behind {name}: {error}")
                await asyncio.sleep(0.2)

        await asyncio.gather(*(reach(*pair, each) for pair, each in product(self._inspectors.items(), UPSTREAMS)))

    async def _sample_at_rest(self):
        await self._await_upstreams()  # before healing, whose restarts would hide a connection that is stuck
        await self.stage.heal()
        await self._await_upstreams()
        for _ in range(3):  # a busy machine may need longer to come to rest; a leak stays
            await asyncio.sleep(QUIET_SECONDS)
            await self._await_upstreams()
            await asyncio.gather(*(each.rest() for each in [*self.callers, self._inspectors["http"]]))
            sample = {name: json.loads(await each.ask_gateway("probe", {})) for name, each in self._inspectors.items()}
            if not self.samples or not any(grown(self.samples[0][name], sample[name]) for name in sample):
                break
        return sample

    def report(self):
        print("\nSlowest call, in seconds")
        for name, took in sorted(self.book.slowest.items()):
            print(f"  {name:<32}{took:>9.1f}")


def report(soak):
    book = soak.book
    for title, counts in (("Calls", book.outcomes), ("Disturbances", book.disturbances)):
        print(f"\n{title}: {counts.total():,}")
        for name, number in sorted(counts.items()):
            print(f"  {name:<42}{number:>9,}")
    soak.report()
    for name in soak.samples[0] if soak.samples else ():
        print(f"\nThe {name} gateway at rest, after warm-up and after each later round")
        for measure in (*ALLOWED_GROWTH, "pool threads"):
            print(f"  {measure:<14}" + "".join(f"{sample[name][measure]:>10,}" for sample in soak.samples))
    for kind, details in book.violations.items():
        print(f"\nVIOLATION {kind}: {len(details)}", *details[:8], sep="\n  ")


def run_part(soak, plan, callers, options):
    started = time.monotonic()
    asyncio.run(soak.run(**{key: vars(options).get(key) or usual for key, usual in plan.items()}))
    report(soak)
    verdict = "FAILED" if soak.book.violations else "Passed"
    print(f"\n{verdict}: seed {options.seed}, {callers} callers, {time.monotonic() - started:.0f} s.\n", flush=True)
    return not soak.book.violations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="a few thousand calls in each part")
    parser.add_argument("--only", choices=["faults", "team"], help="one of the two parts")
    parser.add_argument("--calls", type=int, help="in each round, if not the usual number")
    parser.add_argument("--passes", type=int, help="through all the disturbances, in each round")
    parser.add_argument("--people", type=int, default=team.PEOPLE, help="in the team")
    parser.add_argument("--seconds", type=int, help="the time allowed for each part, on a slow or busy machine")
    plants = ["repeat", "crossed", "leak", "mix-up"]
    parser.add_argument("--plant", action="append", default=[], choices=plants, help="a fault that must be caught")
    options = parser.parse_args()
    folder, outcomes = Path(tempfile.mkdtemp(prefix="soak-")), []
    logging.basicConfig(filename=folder / "callers.log")
    logging.captureWarnings(True)
    if options.only != "team":
        soak = Soak(folder, options.seed, options.plant)
        outcomes.append(run_part(soak, SHORT if options.short else FULL, CALLERS, options))
    if options.only != "faults":
        (folder / "team").mkdir()
        soak = team.TeamSoak(folder / "team", options.seed, options.plant, options.people)
        outcomes.append(run_part(soak, team.SHORT if options.short else team.FULL, options.people, options))
    if not all(outcomes):
        sys.exit(f"The gateways' logs and the ledgers are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
