"""The command that runs a complete study on scikit-learn's digits data set."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

import slamtune
from slamtune.cli.display import print_trials

LABELS_PER_CLASS = 4


def demo(
    out: Annotated[Path | None, Option(help="Keep the study in this directory.")] = None,
    trials: Annotated[int, Option(help="Number of trials.")] = 12,
    steps: Annotated[int, Option(help="Training steps per trial.")] = 700,
) -> None:
    """Run an example study on scikit-learn's digits.

    It has 4 labels per class. The selected model is compared with supervised-only training and with the checkpoint
    that is best on the test set.
    """
    import numpy as np
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    x, x_test, y_true, y_test = train_test_split(digits.images, digits.target, stratify=digits.target, random_state=0)
    y = np.full(len(x), -1)
    for digit in range(10):
        y[np.flatnonzero(y_true == digit)[:LABELS_PER_CLASS]] = digit
    data = slamtune.Data.from_arrays(x, y)

    with tempfile.TemporaryDirectory() as root:
        directory = out or Path(root, "digits")
        result = slamtune.tune(data, n_trials=trials, steps=steps, directory=directory, monitor=(x_test, y_test))
        baseline = slamtune.tune(data, "supervised", steps=steps, directory=Path(root, "baseline"), progress=False)
        print_trials(result)
        print(f"\nTest accuracy, with {len(data.labeled)} labels:")
        print(f"  {np.mean(baseline.predict(x_test) == y_test):6.1%}  supervised only")
        print(f"  {np.mean(result.predict(x_test) == y_test):6.1%}  selected by slamtune, without test labels")
        print(f"  {result.checkpoints['monitor_accuracy'].max():6.1%}  oracle: the best checkpoint on the test set")
