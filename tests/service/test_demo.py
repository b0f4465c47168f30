import asyncio
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import polars as pl
import psutil

from fraudgate import synthetic
from fraudgate_stream.demo.payments import PROFILES, START, Payments, generated_script, when_due
from fraudgate_stream.demo.simulation import ordinary_payments
from fraudgate_stream.settings import load_settings
from testbed.compose import ROOT
from testbed.deployment import FRAUDGATE


@contextmanager
def demo(tmp_path, *arguments):
    """Run the demo as a terminal would, and check afterwards that it left nothing behind."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch), "FRAUDGATE_KAFKA__BROKERS": "127.0.0.1:1"}
    process = subprocess.Popen(
        [*FRAUDGATE, "demo", *arguments],
        cwd=scratch,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    )
    try:
        output = read_until(process, "screened")
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) == 6  # Redis and the five processes
        yield process, output
    finally:
        process.terminate()
        process.communicate()
    assert not [child for child in children if child.is_running()]
    assert not list(scratch.iterdir())


def read_until(process, text):
    output = ""
    while text not in output:
        line = process.stdout.readline()
        assert line, output
        output += line
    return output


def test_the_demo_shows_the_loop_saving_money_and_ends_by_itself(tmp_path):
    with demo(tmp_path) as (process, output):
        output += process.stdout.read()

        assert process.wait() == 0, output
    # The worker may publish before the operator does.
    story = r"#token=.*operator: version \d+ is live.*attack:.*drift:.*worker: version.*"
    story += "checkout: POST /v1/decide said (allow|block).*Screened 136,000"
    assert re.search(story, output, re.DOTALL), output
    ours, never, at_half = (
        float(re.search(rf"^  {name} +([\d,]+)", output, re.MULTILINE)[1].replace(",", ""))
        for name in ("fraudgate", "never recalibrating", "threshold 0.5")
    )
    assert ours < min(never, at_half), output
    stopped, blocked = re.search(
        r"Card tests stopped: (\d+|1,000) of 1,000\. Other payments blocked: ([\d.]+)%", output
    ).groups()
    assert int(stopped.replace(",", "")) >= 900 and 1 <= float(blocked) <= 3, output
    assert "Dead letters: 0." in output and "cold" not in output, output


def test_the_demo_plays_a_users_file_and_cleans_up_on_ctrl_c(tmp_path):
    file = tmp_path / "payments.csv"
    synthetic.transactions(9000).drop("label_time").write_csv(file)

    with demo(tmp_path, "--data", file, "--keep-running") as (process, output):
        output += read_until(process, "v1")
        os.killpg(process.pid, signal.SIGINT)
        output += process.stdout.read()

        assert process.wait() == 130
    assert "first 3,600 rows of payments.csv" in output
    assert "Traceback" not in output


def test_the_demo_gives_a_users_file_its_profiles_and_says_that_they_are_cold(tmp_path):
    file, config = tmp_path / "payments.csv", tmp_path / "fraudgate.toml"
    ordinary_payments(20_000, START, days=10).write_csv(file)
    config.write_text('[profiles.buyer]\nkey = "card"')

    with demo(tmp_path, "--data", file, "--config", config) as (process, output):
        output += read_until(process, "profile buyer is cold")

    assert "Loaded 8,000 past payments into the profiles: buyer." in output


def test_generated_payments_are_raw_and_the_compose_trial_has_their_profiles():
    script = generated_script()

    raw = ["id", "time", "amount", "card", "device", "merchant", "category"]
    assert all(step.events.columns == raw for step in script.steps)
    assert script.attack["card"].is_unique().all() and script.attack["merchant"].n_unique() == 1
    assert load_settings(ROOT / "config/compose.toml").profiles == PROFILES


def test_payments_that_catch_up_with_the_clock_wait_for_their_time():
    now = datetime.now(UTC)
    times = [now + timedelta(seconds=seconds) for seconds in (-86_400, -60, 0.5, 1)]
    rows = pl.DataFrame({"id": list("abcd"), "time": times})

    async def sent():
        return [(part, datetime.now(UTC)) async for part in when_due([Payments(rows, rows)])]

    parts = asyncio.run(sent())

    assert all(part.end <= at for part, at in parts) and len(parts[0][0].events) >= 2
    assert pl.concat(part.events for part, _ in parts).equals(rows)
