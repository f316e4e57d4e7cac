"""Active learning: the selection of samples to label."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from slamtune.checks import InputError, check_number
from slamtune.config.models import match_resolution
from slamtune.data import Data
from slamtune.encoders import Encoder, ModelUnavailableError, create_encoder, get_default_encoders
from slamtune.labeling.embedding import EmbeddedSubset
from slamtune.terminal import print_message
from slamtune.training import Hardware

RowPredictor = Callable[[np.ndarray], np.ndarray]
MAX_QUERY_SIZE = 2000
NOISE_VARIANCE = 0.3  # of a label, relative to the Gaussian process's prior variance of 1


def to_label(data: Data, n: int, *, pending: ArrayLike = (), device: str | torch.device | None = None) -> np.ndarray:
    """Select the most informative unlabeled samples to label (active learning). It needs no model and no labels.

    Each selected sample greedily minimizes the posterior variance of a Gaussian process over the samples' embeddings.
    `Result.to_label` also uses a model's uncertainty.

    Args:
        data: The training data, with or without labels.
        n: The number of samples to select: at most 2,000, and at most the number of selectable ones.
        pending: Rows that were selected earlier and are still being labeled. They count as labeled.
        device: Where to run the encoder of images or texts. The default is the fastest device.

    Returns:
        The `n` row indices in `data`, most informative first. `data.ids[rows]` gives their IDs.

    Raises:
        InputError: If `data` is not a `Data`, `n` is out of range, or every sample is labeled, pending or skipped.

    Example:
        >>> import numpy as np
        >>> import slamtune
        >>> cluster = np.arange(90) // 30
        >>> x = 5 * np.eye(3)[cluster] + np.random.default_rng(0).normal(0, 0.3, (90, 3))
        >>> rows = slamtune.to_label(slamtune.Data.from_arrays(x), 3)
        >>> sorted(cluster[rows].tolist())
        [0, 1, 2]
    """
    if not isinstance(data, Data):
        raise InputError(f"data must be a slamtune.Data, not {type(data).__name__}. Use Data.from_arrays(x).")
    check_query_size(data, n, pending)
    for name in get_default_encoders(data):
        resized = match_resolution(data, [name])
        try:
            return select_samples(resized, n, create_encoder(name, resized, Hardware.from_arguments(device)), pending)
        except ModelUnavailableError as error:
            print_message(f"{error} Samples are compared by simpler features instead.")
    return select_samples(data, n, None, pending)


def check_query_size(data: Data, n: int, pending: ArrayLike) -> None:
    """Raise `InputError` unless `n` samples can be selected from `data`."""
    available = len(np.setdiff1d(data.unlabeled, np.union1d(pending, data.skipped)))
    if not available:
        is_directory = data.preprocessor.tag == "pictures"
        hint = " If directory names are not classes, set layout to 'flat'." if is_directory else ""
        raise InputError(f"There are no samples to select: every sample is labeled, pending or skipped.{hint}")
    check_number("n", n, 1, min(MAX_QUERY_SIZE, available), integer=True)


def select_samples(
    data: Data, n: int, encoder: Encoder | None, pending: ArrayLike = (), predict: RowPredictor | None = None
) -> np.ndarray:
    """Select `n` rows, each of which removes the most variance of a Gaussian process over the samples (Cohn, 1996).

    This selects the centers of regions without a label, whereas uncertainty alone selects outliers and near
    duplicates. The first row comes from a cluster that is far from every labeled sample, if there is one.

    Args:
        predict: Maps rows to a model's class probabilities. A sample's weight is then 2 minus its prediction margin.
            Uncertainty at most doubles a weight, because a model is also confident on a class that it has never seen.
    """
    subset = EmbeddedSubset.from_data(data, encoder, np.union1d(pending, data.skipped), min_unlabeled=n)
    candidates = subset.unlabeled_rows
    weights = torch.ones(len(candidates))
    if predict is not None:
        first, second = torch.from_numpy(predict(candidates)).topk(2).values.T
        weights = 2 - (first - second)
    covariance = _compute_posterior_covariance(subset)
    reductions = weights @ covariance.square()
    cluster = subset.find_distant_cluster()
    is_excluded = torch.from_numpy(~np.isin(candidates, cluster if len(cluster) else candidates))
    selected = []
    for _ in range(n):
        gains = weights.sqrt() * reductions / (covariance.diagonal() + NOISE_VARIANCE)
        index = int(gains.masked_fill(is_excluded, -torch.inf).argmax())
        selected.append(index)
        update = covariance[index] / (covariance[index, index] + NOISE_VARIANCE).sqrt()
        reductions += update * (update * (weights @ update.square()) - 2 * (covariance @ (weights * update)))
        covariance.addr_(update, update, alpha=-1)
        is_excluded.fill_(False)[selected] = True
    return candidates[selected]


def _compute_posterior_covariance(subset: EmbeddedSubset) -> Tensor:
    """Return the covariance between the unlabeled samples, given the labeled ones, under an RBF kernel."""
    count = subset.labeled_count
    squared_distances = torch.cdist(subset.smoothed, subset.smoothed).square_()
    kernel = squared_distances.div_(-squared_distances.mean().clamp_min(1e-6)).exp_()
    cholesky = torch.linalg.cholesky(kernel[:count, :count] + NOISE_VARIANCE * torch.eye(count))
    explained = torch.linalg.solve_triangular(cholesky, kernel[:count, count:], upper=False)
    return torch.addmm(kernel[count:, count:], explained.T, explained, alpha=-1)
