"""A model's scores for a frame or a file, read as the engine reads them."""

from types import SimpleNamespace

import numpy as np

from fraudgate import Fields, Policy
from fraudgate.engine import Engine
from fraudgate.io.objects import ObjectReader


def _engine(model):
    return Engine(Policy(default=None, model=model.hash), model, Fields(), needs=())


def score_frame(model, frame):
    """`values`, with NaN for a row that gets no score, and the `failures` by row."""
    engine = _engine(model)
    reader = ObjectReader(engine.schema)
    batch = engine.score((reader.from_objects if type(frame) is list else reader.from_frame)(frame))
    values = np.full(len(frame), np.nan)
    values[list(batch.rows)] = batch.columns["score"]
    failures = {row: why.reason for row, why in batch.rejected.items()}
    return SimpleNamespace(values=values, failures=failures)


def scores_of(file, model):
    engine = _engine(model)
    (batch,) = map(engine.score, file.batches(engine.schema))
    file.refuse_rejected(batch.rejected)
    return batch.columns["score"]
