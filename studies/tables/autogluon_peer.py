"""AutoGluon's medium_quality preset on one task. It runs as a script, in AutoGluon's virtual environment.

Its argument is a directory with train.csv and test.csv, to which it writes predictions.json.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor


def main(directory: Path) -> None:
    train = pd.read_csv(directory / "train.csv")
    problem_type = "binary" if train["class"].nunique() == 2 else "multiclass"
    predictor = TabularPredictor("class", problem_type, path=str(directory / "models"), verbosity=0)
    start = time.perf_counter()
    predictor.fit(train, presets="medium_quality", num_cpus=1)
    seconds = time.perf_counter() - start
    probabilities = predictor.predict_proba(pd.read_csv(directory / "test.csv"))
    output = {
        "classes": probabilities.columns.tolist(),
        "probabilities": probabilities.to_numpy().tolist(),
        "seconds": seconds,
        "models": predictor.model_names(),
    }
    (directory / "predictions.json").write_text(json.dumps(output))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
