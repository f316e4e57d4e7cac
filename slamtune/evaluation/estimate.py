"""A result's accuracy, estimated by cross-validation."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from slamtune.data import Label
from slamtune.ensemble.selection import EnsembleSelection
from slamtune.scores import compute_sample_weights

Z_90 = 1.645
FOLD_COVARIANCE = 0.12  # added to each label's Bernoulli variance of at most 0.25; fitted in studies/labeling


@dataclass(frozen=True)
class Estimate:
    """An accuracy with its uncertainty. All rates are fractions from 0 to 1.

    Args:
        accuracy: The accuracy or, with `balanced`, the mean of the classes' recalls.
        low: The lower end of the 90% confidence interval.
        high: Its upper end.
        per_class: The recall of each class, or None for a class without evaluated labels.
        labels: The number of evaluated labels.
        population: A description of the samples that the estimate applies to.
        confusion: The confusion matrix, with a row for each true class and a column for each predicted one.
    """

    accuracy: float
    low: float
    high: float
    per_class: dict[Label, float | None]
    labels: int
    population: str
    confusion: pd.DataFrame = field(repr=False, compare=False)


def estimate_accuracy(selection: EnsembleSelection, classes: list[Label], balanced: bool) -> Estimate | None:
    """Use the out-of-fold predictions, if there are any. The interval covers labeled and unlabeled samples."""
    if not selection.labels:
        return None
    predictions = np.array(selection.predictions)
    labels = np.array(selection.labels)
    labeled_accuracy, count = compute_accuracy(predictions, labels, balanced)
    accuracy = min(max(labeled_accuracy + selection.shift, 0.0), 1.0)
    low, _ = compute_cross_validation_interval(min(accuracy, labeled_accuracy), count)
    _, high = compute_cross_validation_interval(max(accuracy, labeled_accuracy), count)
    population = "samples like the labeled ones"
    if selection.shift:
        comparison = "easier" if selection.shift > 0 else "harder"
        population = f"the unlabeled samples, which look {comparison} than the labeled ones"
    elif balanced or np.ptp(np.bincount(labels, minlength=len(classes))) == 0:
        population += ", with every class equally common"
    confusion = build_confusion_matrix(predictions, labels, classes)
    return Estimate(accuracy, low, high, compute_recalls(confusion), len(labels), population, confusion)


def compute_accuracy(predictions: np.ndarray, labels: np.ndarray, balanced: bool) -> tuple[float, float]:
    """Return the accuracy and its effective sample size."""
    weights = compute_sample_weights(torch.as_tensor(labels), balanced).numpy()
    return float(np.average(predictions == labels, weights=weights)), 1 / float(weights @ weights)


def build_confusion_matrix(predictions: np.ndarray, labels: np.ndarray, classes: list[Label]) -> pd.DataFrame:
    counts = np.bincount(labels * len(classes) + predictions, minlength=len(classes) ** 2).reshape(len(classes), -1)
    return pd.DataFrame(counts, pd.Index(classes, name="label"), pd.Index(classes, name="predicted"))


def compute_recalls(confusion: pd.DataFrame) -> dict[Label, float | None]:
    rows = zip(confusion.index.tolist(), np.diagonal(confusion).tolist(), confusion.sum(axis=1).tolist(), strict=True)
    return {label: correct / total if total else None for label, correct, total in rows}


def compute_cross_validation_interval(accuracy: float, count: float) -> tuple[float, float]:
    """Widen Wilson's interval: the folds share training labels, so their errors are correlated."""
    low, high = compute_wilson_interval(accuracy, count)
    extra = Z_90 * math.sqrt(FOLD_COVARIANCE / (count + Z_90**2))
    below = math.hypot(accuracy - low, extra)
    above = math.hypot(high - accuracy, extra)
    return max(0.0, accuracy - below), min(1.0, accuracy + above)


def compute_wilson_interval(accuracy: float, count: float) -> tuple[float, float]:
    """Return Wilson's 90% confidence interval. Unlike SciPy's, it accepts a fractional effective sample size."""
    center = accuracy + Z_90**2 / 2 / count
    radius = Z_90 * math.sqrt(max(0, accuracy * (1 - accuracy)) / count + (Z_90 / 2 / count) ** 2)
    return max(0.0, (center - radius) / (1 + Z_90**2 / count)), min(1.0, (center + radius) / (1 + Z_90**2 / count))
