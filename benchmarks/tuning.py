"""What `tune` and `predict` cost on later traffic: python -m benchmarks.tuning FILE ...

Each Parquet file has the columns id, amount, score, is_fraud and part ("history" or "live").
A missed fraud costs its amount, and a false alarm 5.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl


def run(folder, *arguments):
    command = [sys.executable, "-m", "fraudgate_stream", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def compare(file, folder):
    rows = pl.read_parquet(file)
    rows.filter(part="history").write_parquet(folder / "history.parquet")
    live = rows.filter(part="live")
    live.write_parquet(folder / "live.parquet")
    flags = {"threshold 0.5": live["score"] >= 0.5}
    for method in ("sweep", "calibrated"):
        run(folder, "tune", "history.parquet", "--method", method)
        run(folder, "predict", "live.parquet", "--out", "decisions.parquet")
        flags[method] = pl.read_parquet(folder / "decisions.parquet")["is_fraud"]

    is_fraud = live["is_fraud"] == 1
    costs = {
        name: live["amount"].filter(is_fraud & ~flagged).sum() + 5 * (flagged & ~is_fraud).sum()
        for name, flagged in flags.items()
    }
    print(f"\n{file.name:28}        cost   against sweep   flag rate")
    for name, cost in costs.items():
        print(f"{name:28}{cost:12,.0f}{cost / costs['sweep'] - 1:+16.1%}{flags[name].mean():12.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    for file in parser.parse_args().files:
        with tempfile.TemporaryDirectory() as folder:
            compare(file, Path(folder))
