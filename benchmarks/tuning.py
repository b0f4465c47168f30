"""What `tune` and `predict` cost on later traffic: python -m benchmarks.tuning FILE ...

Each Parquet file has the columns id, amount, score, is_fraud and part ("history" or "live").
A missed fraud costs its amount. A false alarm has the default cost, and then a flat 5.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

FALSE_ALARMS = {"0.1 * amount + 5": 0.1 * pl.col("amount") + 5, "5": 5}


def run(folder, *arguments):
    command = [sys.executable, "-m", "fraudgate_stream", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def compare(file, folder, cost_fp):
    rows = pl.read_parquet(file)
    rows.filter(part="history").write_parquet(folder / "history.parquet")
    live = rows.filter(part="live")
    live.write_parquet(folder / "live.parquet")
    flags = {"threshold 0.5": live["score"] >= 0.5}
    for method in ("sweep", "calibrated"):
        run(folder, "tune", "history.parquet", "--method", method, "--cost-fp", cost_fp)
        run(folder, "predict", "live.parquet", "--out", "decisions.parquet")
        flags[method] = pl.read_parquet(folder / "decisions.parquet")["is_fraud"]

    is_fraud, amount = pl.col("is_fraud") == 1, pl.col("amount")
    print(f"\n{file.name}, cost_fp = {cost_fp}")
    print(f"{'':14}        cost   flag rate   fraud money stopped   good money declined")
    for name, flag in flags.items():
        flagged = pl.lit(flag)
        cost, stopped, declined = live.select(
            cost=(
                amount * (is_fraud & ~flagged) + FALSE_ALARMS[cost_fp] * (flagged & ~is_fraud)
            ).sum(),
            stopped=(amount * (is_fraud & flagged)).sum() / (amount * is_fraud).sum(),
            declined=(amount * (~is_fraud & flagged)).sum() / (amount * ~is_fraud).sum(),
        ).row(0)
        print(f"{name:14}{cost:12,.0f}{flag.mean():12.1%}{stopped:22.1%}{declined:22.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    for file in parser.parse_args().files:
        with tempfile.TemporaryDirectory() as folder:
            for cost_fp in FALSE_ALARMS:
                compare(file, Path(folder), cost_fp)
