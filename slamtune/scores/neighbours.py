"""Nearest neighbours in input space, which do not depend on the model."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from slamtune.data import Data, get_batch_size
from slamtune.data.preprocessor import iterate_chunks
from slamtune.models.layers import Standardize

SAMPLES_PER_NEIGHBOUR = 200


class Neighbours(NamedTuple):
    """Cosine neighbours in input space, for n labeled samples and an unlabeled subset of m samples.

    Attributes:
        similarities: (n, m) cosine similarities between the labeled and the unlabeled samples.
        nearest: (m, 1 + k) indices into the unlabeled subset: each sample itself, and its k nearest neighbours.
    """

    similarities: Tensor
    nearest: Tensor


@torch.autocast("cpu", enabled=False)
def find_input_neighbours(data: Data, labeled_rows: np.ndarray, unlabeled_rows: np.ndarray) -> Neighbours | None:
    """Find neighbours among standardized inputs, with k small enough for a neighbourhood to lie within one class.

    Returns None for images and signals, whose raw values are a poor indicator of their class.
    """
    if data.preprocessor.kind in ("images", "signals"):
        return None
    standardize = Standardize(*data.scaling)

    def load_unit_vectors(rows: np.ndarray) -> Tensor:
        x = data.inputs(rows)
        return F.normalize(standardize(x) if x.ndim == 2 else x[:, 0])  # encoder embeddings are already centred

    unlabeled = load_unit_vectors(unlabeled_rows)
    neighbour_count = len(unlabeled_rows) // max(SAMPLES_PER_NEIGHBOUR, 4 * len(data.classes))
    nearest = (unlabeled @ unlabeled.T).fill_diagonal_(2).topk(1 + neighbour_count).indices
    batches = iterate_chunks(labeled_rows, get_batch_size(data.preprocessor.shape))
    return Neighbours(torch.cat([load_unit_vectors(rows) @ unlabeled.T for rows in batches]), nearest)
