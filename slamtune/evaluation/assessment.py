"""A predictor's accuracy on a test set."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data import Label
from slamtune.data.labels import encode_true_labels
from slamtune.data.preprocessor import format_list
from slamtune.evaluation import estimate

THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Assessment(estimate.Estimate):
    """Metrics on a test set. A class that the model does not know counts as an error, and has a row in `confusion`.

    Args:
        accuracy: The plain accuracy, also in a `balanced` study.
        low: The lower end of its 90% confidence interval.
        high: The upper end.
        per_class: The recall of each class, or None for a class without test samples.
        labels: The number of labeled test samples.
        population: A description of the samples that the metrics apply to.
        confusion: The confusion matrix, with a row for each true class and a column for each predicted one.
        balanced_accuracy: The mean of the classes' recalls.
        auc: The one-vs-rest ROC AUC, averaged over classes, or None if there is one class.
        coverage: For each confidence threshold (`cut_off`), the fraction of samples at or above it, and their accuracy.
    """

    balanced_accuracy: float
    auc: float | None
    coverage: pd.DataFrame = field(repr=False, compare=False)

    def summary(self) -> str:
        """Format the metrics as `slamtune evaluate` prints them.

        Returns:
            The accuracies, the confusion matrix and the coverage table.
        """
        auc = "" if self.auc is None else f" AUC: {self.auc:.3f}."
        formatters = dict.fromkeys(["coverage", "accuracy"], "{:.1%}".format)
        return (
            f"Accuracy on {self.labels:,} samples: {self.accuracy:.1%} (90% confidence interval: {self.low:.1%} to "
            f"{self.high:.1%}). Balanced accuracy: {self.balanced_accuracy:.1%}.{auc}\n\n"
            f"{self.confusion.to_string(max_rows=60, max_cols=30)}\n\n"
            f"{self.coverage.to_string(index=False, formatters=formatters, na_rep='')}"
        )


def assess_predictions(probabilities: np.ndarray, y: Any, model_classes: list[Label]) -> Assessment:
    """Compare `probabilities` with the true labels `y`, leaving out samples without a label."""
    from sklearn.metrics import roc_auc_score  # slow to import

    classes, labels = encode_true_labels(y, model_classes)
    if len(labels) != len(probabilities):
        raise InputError(f"x has {len(probabilities):,} samples but y has {len(labels):,} labels. They must match.")
    probabilities = probabilities[labels >= 0]
    labels = labels[labels >= 0]
    present = np.unique(labels[labels < len(model_classes)])
    if not len(present):
        names = format_list(list(map(repr, model_classes)))
        raise InputError(f"No sample is labeled as one of the model's classes: {names}.")
    predictions = probabilities.argmax(1)
    accuracy, count = estimate.compute_accuracy(predictions, labels, balanced=False)
    confusion = estimate.build_confusion_matrix(predictions, labels, classes)
    areas = [roc_auc_score(labels == index, probabilities[:, index]) for index in present if np.ptp(labels)]
    coverage = []
    for threshold in THRESHOLDS:
        is_correct = (predictions == labels)[probabilities.max(1) >= threshold]
        coverage.append((threshold, len(is_correct) / len(labels), is_correct.mean() if len(is_correct) else np.nan))
    return Assessment(
        accuracy,
        *estimate.compute_wilson_interval(accuracy, count),
        per_class=estimate.compute_recalls(confusion),
        labels=len(labels),
        population="samples like the given ones",
        confusion=confusion.iloc[:, : len(model_classes)],
        balanced_accuracy=estimate.compute_accuracy(predictions, labels, balanced=True)[0],
        auc=float(np.mean(areas)) if areas else None,
        coverage=pd.DataFrame(coverage, columns=["cut_off", "coverage", "accuracy"]),
    )
