"""Terms that several scores use. Equation numbers refer to the SLAM paper."""

import math

import torch
from torch import Tensor

from slamtune.scores.outputs import Outputs


def compute_margins(values: Tensor, labels: Tensor) -> Tensor:
    """Return the true class's value minus the largest other (Eq. 4), for logits or probabilities on the last axis."""
    index = labels.expand(values.shape[:-1]).unsqueeze(-1)
    return (values.gather(-1, index).squeeze(-1) - values.scatter(-1, index, -math.inf).amax(-1)).double()


def compute_sample_weights(labels: Tensor, balanced: bool) -> Tensor:
    """Return sample weights that sum to 1: uniform, or with the same total for each class if `balanced`."""
    weights = 1 / labels.bincount()[labels].double() if balanced else torch.ones(len(labels), dtype=torch.float64)
    return weights / weights.sum()


def compute_error_rate(outputs: Outputs) -> float:
    """Return the fraction of labeled samples whose margin is not positive."""
    return float((compute_margins(outputs.logits, outputs.labels) <= 0).double().mean())


def compute_local_consistency(outputs: Outputs, similarities: Tensor, neighbour_count: int | Tensor) -> Tensor:
    """Return the fraction of each labeled sample's K nearest unlabeled samples that are predicted as its class (Eq. 6).

    `neighbour_count` is K: one value for all labeled samples, or a tensor with one value for each.
    """
    counts = torch.as_tensor(neighbour_count).clamp_max(len(outputs.probe_logits)).expand(len(outputs.labels))
    nearest = similarities.topk(int(counts.max())).indices
    is_same_class = outputs.probe_logits.argmax(1)[nearest] == outputs.labels[:, None]
    is_neighbour = torch.arange(nearest.shape[1]) < counts[:, None]
    return (is_same_class & is_neighbour).sum(1).double() / counts


def compute_singular_values(matrix: Tensor) -> Tensor:
    """Return singular values in ascending order, from the smaller Gram matrix, which is far cheaper than an SVD."""
    wide = (matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T).double()
    return torch.linalg.eigvalsh(wide @ wide.T).clamp_min(0).sqrt()
