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
from fraudgate_stream.demo.payments import Payments, when_due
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
        assert len(children) == 5  # Redis and the four processes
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
    story = r"#token=.*operator: version \d+ is live.*drift:.*worker: version.*Screened 135,000"
    assert re.search(story, output, re.DOTALL), output
    ours, never, at_half = (
        float(re.search(rf"^  {name} +([\d,]+)", output, re.MULTILINE)[1].replace(",", ""))
        for name in ("fraudgate", "never recalibrating", "threshold 0.5")
    )
    assert ours < min(never, at_half)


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


def test_payments_that_catch_up_with_the_clock_wait_for_their_time():
    now = datetime.now(UTC)
    times = [now + timedelta(seconds=seconds) for seconds in (-86_400, -60, 0.5, 1)]
    rows = pl.DataFrame({"id": list("abcd"), "time": times})

    async def sent():
        return [(part, datetime.now(UTC)) async for part in when_due([Payments(rows, rows)])]

    parts = asyncio.run(sent())

    assert all(part.end <= at for part, at in parts) and len(parts[0][0].events) >= 2
    assert pl.concat(part.events for part, _ in parts).equals(rows)
