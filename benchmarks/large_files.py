"""Peak memory and CPU time of the file commands, each in a new process.

python -m benchmarks.large_files [--rows 2000000 10000000] [--against CHECKOUT]

`replay` and `labels import` run with --dry-run, unless --config names a Kafka to send to.
"""

import argparse
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from fraudgate import synthetic

PART_ROWS = 500_000
FORMS = ("rows.csv", "rows.csv.gz", "rows.parquet", "parts", "rows.jsonl")
COMMANDS = {
    "predict": ("predict", "--thresholds", "short.json", "--out", "decisions.parquet"),
    "replay": ("replay",),
    "labels": ("labels", "import"),
    "tune": ("tune",),
}
# A child's peak starts from its parent's size, so a small process starts each command.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
"""


def part(first, rows):
    """Ten days of payments in 14 columns, with a ready score that differs from row to row."""
    start = synthetic.START + timedelta(days=10 * first / PART_ROWS)
    frame = synthetic.transactions(rows, days=10, start=start, first_id=first, seed=first)
    logits = np.random.default_rng(first + 1).normal(3.0 * frame["is_fraud"].to_numpy() - 4.5, 1.4)
    return frame.with_columns(score=1 / (1 + np.exp(-logits)))


def write_forms(folder, rows):
    (folder / "parts").mkdir(parents=True)
    (folder / "short.json").write_text('{"threshold": 0.2}')
    with (folder / "rows.csv").open("wb") as csv, (folder / "rows.jsonl").open("wb") as lines:
        for first in range(0, rows, PART_ROWS):
            frame = part(first, min(PART_ROWS, rows - first))
            frame.write_parquet(folder / "parts" / f"part-{first:09}.parquet")
            frame.write_csv(csv, include_header=not first)
            frame.write_ndjson(lines)
    pl.scan_parquet(folder / "parts").sink_parquet(folder / "rows.parquet")
    with (folder / "rows.csv").open("rb") as csv, gzip.open(folder / FORMS[1], "wb", 1) as packed:
        shutil.copyfileobj(csv, packed)


def measure(checkout, folder, arguments):
    path = os.pathsep.join(str(checkout.resolve() / each) for each in ("src", "stream"))
    environment = {**os.environ, "PYTHONPATH": path, "FRAUDGATE_FIELDS__SEGMENT": "category"}
    command = [sys.executable, "-c", MEASURED, sys.executable, "-m", "fraudgate_stream", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return f"{seconds:6.1f} CPU-s {peak / 1e6:6,.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[2_000_000, 10_000_000])
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--against", type=Path, help="another checkout, which takes turns")
    parser.add_argument("--config", type=Path, help="send to the Kafka that this names")
    parser.add_argument("--folder", type=Path, help="keep the files here, and use them again")
    options = parser.parse_args()
    checkouts = [Path(__file__).parent.parent, *filter(None, [options.against])]
    sending = ("--config", options.config.resolve()) if options.config else ("--dry-run",)
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            if not (folder := (options.folder or Path(scratch)) / str(rows)).exists():
                write_forms(folder, rows)
            for name in options.commands:
                for form in options.forms:
                    arguments = [*COMMANDS[name], form, *sending * (name in ("replay", "labels"))]
                    figures = " against ".join(measure(x, folder, arguments) for x in checkouts)
                    print(f"{rows:>10,} {name:8}{form:13}{figures}", flush=True)


if __name__ == "__main__":
    main()
