"""Time `fraudgate backtest` on 1M rows over 100 days: python -m benchmarks.backtest_speed"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.scenarios import generated

PER_DAY, HISTORY_DAYS, DAYS = 10_000, 20, 100


def main():
    base = generated(PER_DAY, HISTORY_DAYS, DAYS).drift(2)
    environment = {**os.environ, "FRAUDGATE_FIELDS__SEGMENT": "value"}
    for values in (1, 5, 300):
        value = np.random.default_rng(0).zipf(1.3, len(base.rows)) % values
        with tempfile.TemporaryDirectory() as folder:
            file, out = Path(folder, "rows.parquet"), Path(folder, "decisions.parquet")
            base.rows.with_columns(value=value).rename({"label": "is_fraud"}).write_parquet(file)
            arguments = ["backtest", file, "--start", base.start.isoformat(), "--out", out]
            command = [sys.executable, "-m", "fraudgate_stream", *arguments]
            began, before = time.perf_counter(), sum(os.times()[2:4])
            subprocess.run(command, env=environment, check=True, capture_output=True)
            wall, cpu = time.perf_counter() - began, sum(os.times()[2:4]) - before
        print(f"{values:3} segment values: {wall:5.1f} s, {cpu:5.1f} CPU s", flush=True)


if __name__ == "__main__":
    main()
