"""`fraudgate demo`: runs the real processes, and plays a script of payments through them."""

import asyncio
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.formatting import score
from fraudgate.policy.policy import Policy, infinity_as_none
from fraudgate.policy.segments import ANY, join_segment, split_segment
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.runs import RecordedRun
from fraudgate_stream.demo import payments
from fraudgate_stream.demo.checkout import Checkout
from fraudgate_stream.demo.feed import Feed, open_feed
from fraudgate_stream.demo.narrator import Narrator
from fraudgate_stream.demo.payments import ATTACK_STEP, CLEAR_STEP, OVERRIDE_STEP, Payments, Script
from fraudgate_stream.demo.scoreboard import Scoreboard
from fraudgate_stream.demo.services import Services, embedded_services
from fraudgate_stream.demo.simulation import REPORT_DELAY_DAYS
from fraudgate_stream.demo.traffic import import_history, train_and_publish
from fraudgate_stream.operations.thresholds import Thresholds
from fraudgate_stream.operations.tokens import WORKER_NAME, Tokens, sign_in_link
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.registry import Role

STEP_SECONDS, ENDLESS_STEP_SECONDS = 0.75, 5
STEPS_A_ROW = 3
START_SECONDS = 180
# The embedded broker keeps only the last few megabytes, so the collector may not fall far behind.
MAX_UNCOLLECTED = 15_000
# On a slow machine the days wait for the worker, which would otherwise sleep through the drift.
MAX_STEPS_A_RUN = 6
TIGHTENING = 5


def run_demo(users: Settings, data: Path | None, keep_running: bool) -> None:
    narrator = Narrator()
    script = payments.script_from(data, users) if data else payments.generated_script()
    delay = users.recalibrate.report_delay_days if data else REPORT_DELAY_DAYS
    if not data:
        users = users.model_copy(update={"fields": payments.FIELDS, "profiles": payments.PROFILES})
    narrator.say("Starting a Kafka-compatible broker and Redis on this machine.")
    with embedded_services(users, delay) as services:
        settings = services.settings
        if settings.profiles:
            loaded, names = import_history(script.history, settings), ", ".join(settings.profiles)
            narrator.say(f"Loaded {loaded:,} past payments into the profiles: {names}.")
        narrator.say("Starting the screen, serve, collect, recalibrate and console processes.")
        for command in ("screen", "serve", "collect", "console"):  # they start while it trains
            services.start(command)
        narrator.say(f"Training on the first {len(script.history):,} rows of {script.description}.")
        first = train_and_publish(script.history, settings)
        services.start("recalibrate")
        link = sign_in_link(settings.console, Tokens(settings).create("you", "operator"))
        narrator.say(f"Console: {link}", "bold")
        asyncio.run(Demo(services, script, first, narrator).run(link if keep_running else None))


class Demo:
    def __init__(self, services: Services, script: Script, first: Policy, say: Narrator) -> None:
        self._services = services
        self._script = script
        self._narrator = say
        self._operator = Thresholds(services.settings, "demo")
        self._store = self._operator.store
        self._versions = {first.version: first}
        self._board = Scoreboard(
            first, [] if script.attack is None else script.attack["id"].to_list()
        )
        self._watched = ""  # the segment whose threshold the output follows
        self._unshown: list[pl.DataFrame] = []
        self._archive = Archive(services.settings.archive)
        self._last_runs: list[RecordedRun] = []
        self._warnings: set[str] = set()

    async def run(self, link_if_staying: str | None) -> None:
        checkout = Checkout(self._services.settings, self._script.steps[-1].events)
        await self._wait_until_ready()
        async with open_feed(self._services.settings) as feed:
            self._narrator.heading()
            for step, batch in enumerate(self._script.steps):
                if step and step % MAX_STEPS_A_RUN == 0:
                    await self._wait_for_worker()
                await asyncio.to_thread(self._stage_events, step)
                await self._play(feed, batch, STEP_SECONDS)
            self._narrator.event("checkout", await checkout.pay())
            by_worker = sum(policy.author == WORKER_NAME for policy in self._versions.values())
            self._narrator.summary(self._board, feed, by_worker)
            if link_if_staying:
                self._narrator.say("")
                self._narrator.say(f"Running until Ctrl-C. Console: {link_if_staying}", "bold")
                self._narrator.say(f"Try: fraudgate status --config {self._services.config}")
                self._narrator.say(f"Or: {checkout.as_curl()}")
                if self._script.endless:
                    self._narrator.heading()
                    async for batch in payments.when_due(self._script.endless):
                        await self._play(feed, batch, ENDLESS_STEP_SECONDS)
                await asyncio.Future()

    async def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        processes = self._store.registry.processes
        while set(get_args(Role)) - {each.role for each in processes() if not each.problems}:
            self._services.require_running()
            if time.monotonic() > deadline:
                raise FraudgateError(f"the processes were not ready after {START_SECONDS} s")
            await asyncio.sleep(0.1)

    async def _play(self, feed: Feed, batch: Payments, seconds: float) -> None:
        await self._wait_for_collector()
        self._unshown.append(decided := await feed.play(batch, seconds))
        if decided.is_empty():
            raise FraudgateError("every payment became a dead letter; check [fields]")
        self._watched = self._watched or _costliest_segment(decided)
        await asyncio.to_thread(self._note_new_versions, set(decided["policy_version"]))
        board, tests_before = self._board, self._board.card_tests
        board.add(decided, self._versions)
        if board.card_tests > tests_before:
            stopped = f"{board.card_tests_stopped:,} of {board.card_tests:,}"
            self._narrator.event("screener", f"blocked {stopped}, before any fraud report")
        self._note_warnings()
        if len(self._unshown) == STEPS_A_ROW:
            self._narrator.row(batch.end, pl.concat(self._unshown), self._board)
            self._unshown = []

    async def _wait_for_collector(self) -> None:
        while True:
            self._services.require_running()
            collected = sum(each.processed for each in self._store.registry.processes("collect"))
            if self._board.screened - collected <= MAX_UNCOLLECTED:
                return
            await asyncio.sleep(0.1)

    async def _wait_for_worker(self) -> None:
        """Until it has finished a run since the last such wait, or reports that it cannot."""
        while (runs := await asyncio.to_thread(self._archive.runs, 1)) == self._last_runs:
            self._services.require_running()
            if any(each.problems for each in self._store.registry.processes("recalibrate")):
                break
            await asyncio.sleep(0.25)
        self._last_runs = runs

    def _stage_events(self, step: int) -> None:
        segment = join_segment(split_segment(self._watched)[0], ANY)
        if step == OVERRIDE_STEP:
            threshold = min(self._versions[1].learned_threshold(self._watched), 1) / TIGHTENING
            value = float(f"{threshold:.2g}")
            self._narrator.event("operator", f"thresholds set '{segment}' {value} --at-most")
            self._operator.set(segment, value, "A tip about stolen cards", mode="at_most")
        elif step == CLEAR_STEP and segment in self._versions[max(self._versions)].overrides:
            self._narrator.event("operator", f"thresholds clear '{segment}'")
            self._operator.clear(segment, "False alarm")
        elif step == ATTACK_STEP and (attack := self._script.attack) is not None:
            self._narrator.event(
                "attack",
                f"a bot tries {len(attack):,} new cards at {attack['merchant'][0]}, "
                f"ending with {attack['id'][-1]}",
            )
        elif step == self._script.drift_step:
            rise = f"{payments.PRICE_RISE - 1:.0%}"
            self._narrator.event("drift", f"prices go up by {rise}: scores rise, fraud does not")

    def _note_warnings(self) -> None:
        """Such as that a file's history was too short for its profiles."""
        if len(self._unshown) == STEPS_A_ROW and not self._warnings:
            for screener in self._store.registry.processes("screen"):
                self._warnings.update(screener.warnings)
            for warning in sorted(self._warnings):
                self._narrator.event("screener", warning)

    def _note_new_versions(self, seen: set[int]) -> None:
        for version in sorted(seen - set(self._versions)):
            before = self._versions[max(self._versions)]
            policy = self._versions[version] = self._store.get(version)
            now = datetime.now(UTC)
            thresholds = (
                score(infinity_as_none(p.threshold_for(self._watched, now)))
                for p in (before, policy)
            )
            actor = "worker" if policy.author == WORKER_NAME else "operator"
            move = f"{self._watched} {' -> '.join(thresholds)}"
            self._narrator.event(actor, f"version {version} is live, with no restart: {move}")


def _costliest_segment(decided: pl.DataFrame) -> str:
    turnover = decided.group_by("segment").agg(pl.col("amount").sum())
    return str(turnover.sort("amount", "segment")["segment"][-1])
