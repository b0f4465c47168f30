"""Loading a model file."""

import io
from collections.abc import Collection
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from fraudgate.models.model import Input, Model, Scores, Texts
from fraudgate.models.shelf import hash_of_content, read_model_file
from fraudgate.schema import Floats


def load_model(path: str | Path, optional: Collection[str] = ()) -> Model:
    content = read_model_file(path)
    estimator = joblib.load(io.BytesIO(content))
    names = list(estimator.feature_names_in_)
    words = set()
    for _, step in getattr(estimator, "steps", []):
        for _, part, columns in getattr(step, "transformers_", []):
            if "Encoder" in repr(part):
                words.update(columns)
    inputs = tuple(Input(n, "text" if n in words else "number", True, n in optional) for n in names)

    def score(numbers: Floats, texts: Texts) -> Scores:
        frame = pd.DataFrame(numbers, columns=[n for n in names if n not in words])
        for name, values in zip([n for n in names if n in words], texts, strict=True):
            frame[name] = values
        return Scores(
            estimator.predict_proba(frame[names])[:, 1] if len(frame) else np.empty(0), {}
        )

    return Model(hash_of_content(content), inputs, score, "it runs as it is")
