"""Detection of label errors: labels that disagree with predictions from the rest of the data."""

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data import Data
from slamtune.labeling.embedding import NEIGHBOR_COUNT, EmbeddedSubset
from slamtune.labeling.training_set_predictor import TrainingSetPredictor


def find_suspect_labels(data: Data, predictor: TrainingSetPredictor, *, cross_validated: bool) -> pd.DataFrame:
    """Return the labeled samples that are predicted as another class, by ascending probability of their label.

    Cross-validated models predict out of fold. Any other model has memorized the labels, so each labeled sample gets
    the mean prediction of its nearest unlabeled samples.
    """
    if cross_validated:
        rows = data.labeled
        probabilities = predictor.predict_rows(data, rows, out_of_fold=True)
    elif len(data.unlabeled):
        subset = EmbeddedSubset.from_data(data, predictor.encoder)
        rows = subset.rows[: subset.labeled_count]
        neighbors, indices = np.unique(subset.find_unlabeled_neighbors(NEIGHBOR_COUNT), return_inverse=True)
        probabilities = predictor.predict_rows(data, neighbors)[indices].mean(1)
    else:
        raise InputError("Cannot check the labels of a network that trained on every sample. Tune on a frozen encoder.")
    labels = data.labels[np.searchsorted(data.labeled, rows)]
    classes = np.asarray(data.classes)
    table = pd.DataFrame({"id": data.ids[rows], "row": rows, "label": classes[labels]})
    table["probability"] = probabilities[np.arange(len(rows)), labels]
    table = table.assign(suggested=classes[probabilities.argmax(1)], confidence=probabilities.max(1))
    return table[table.probability < table.confidence].sort_values("probability", kind="stable", ignore_index=True)
