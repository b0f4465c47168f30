"""CPU time to score a batch, against the model's own `predict_proba` on a ready data frame.

python -m benchmarks.scoring [--ieee ieee.csv [--ieee-model DIR]]
"""

import argparse
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.streaming import workloads
from fraudgate.models.load import load_model

BATCH_ROWS = (1, 100, 5000)
SECONDS = 0.3


def microseconds_a_call(score, batches):
    """Batches differ, so that neither caches nor branch prediction can learn the rows."""
    calls, start = 0, time.process_time()
    while (spent := time.process_time() - start) < SECONDS:
        for batch in batches:
            score(*batch)
        calls += len(batches)
    return 1e6 * spent / calls


def compare(workload):
    start = time.process_time()
    model = load_model(workload.model_path)
    loading = time.process_time() - start
    estimator = joblib.load(workload.model_path)
    numbers = workload.rows[[each.name for each in model.number_inputs]].to_numpy()
    numbers = np.array(numbers, np.float64, order="C")
    texts = [workload.rows[each.name].to_list() for each in model.text_inputs]
    frame = workload.rows[list(estimator.feature_names_in_)].to_pandas()
    error = np.abs(model.score(numbers, texts).values - estimator.predict_proba(frame)[:, 1]).max()
    print(f"\n{workloads.TITLES[workload.name]}: {model.why_not_compiled or 'compiled'}")
    print(f"loaded in {loading:.2f} s; largest difference {error:.1g} on {len(frame):,} rows")
    print(f"{'rows':>6} {'µs a call':>10} {'µs a row':>9} {'predict_proba':>14} {'ratio':>7}")
    for rows in BATCH_ROWS:
        parts = [slice(start, start + rows) for start in range(0, len(frame), rows)][:1000]
        batches = [(numbers[part], [column[part] for column in texts]) for part in parts]
        ours = microseconds_a_call(model.score, batches)
        theirs = microseconds_a_call(estimator.predict_proba, [(frame[x],) for x in parts[:10]])
        print(
            f"{rows:6} {ours:10.1f} {ours / rows:9.3f} {theirs / rows:14.3f} {theirs / ours:6.0f}x"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ieee", type=Path, help="the IEEE-CIS transactions as CSV")
    parser.add_argument("--ieee-model", type=Path, help="what `fraudgate train` made from it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for name in ("boosting", "forest", "logistic"):
            compare(workloads.simulated(name, Path(folder)))
        if options.ieee:
            compare(workloads.ieee(options.ieee, Path(folder), options.ieee_model))


if __name__ == "__main__":
    main()
