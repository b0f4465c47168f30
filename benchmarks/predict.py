"""`predict_fraud` against the model's own `predict_proba`: python -m benchmarks.predict

`predict_proba` gets a ready data frame and one thread, and neither validates nor decides.
Times are CPU time.
"""

import tempfile
import time
import timeit
from pathlib import Path

import joblib
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.streaming import workloads
from fraudgate import predict_fraud, write_policy


def microseconds(function, *arguments):
    timer = timeit.Timer(lambda: function(*arguments), timer=time.process_time)
    calls, _ = timer.autorange()
    return min(timer.repeat(3, calls)) / calls * 1e6


def compare(name, folder):
    workload = workloads.simulated(name, folder)
    paths = workload.model_path, folder / f"{name}.json"
    write_policy(workload.policy, paths[1])
    model, frame = joblib.load(workload.model_path), workload.rows.to_pandas()
    inputs = frame[model.feature_names_in_]
    large = pd.concat([frame] * 20, ignore_index=True)
    for form, ours, theirs in [
        ("one dict", workload.rows.row(0, named=True), inputs[:1]),
        (f"a frame of {len(frame):,}", frame, inputs),
        (f"a frame of {len(large):,}", large, large[model.feature_names_in_]),
    ]:
        predict_fraud(ours, *paths)  # loads the files
        fast, slow = (
            microseconds(predict_fraud, ours, *paths),
            microseconds(model.predict_proba, theirs),
        )
        print(f"{name}, {form}: {fast:,.1f} us against {slow:,.1f} us, {slow / fast:.1f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for name in ("boosting", "forest", "logistic"):
            compare(name, Path(folder))
