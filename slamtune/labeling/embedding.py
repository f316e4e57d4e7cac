"""A bounded subset of the data, embedded in a space where nearby samples tend to share a class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from slamtune.data import Data, get_batch_size
from slamtune.data.preprocessor import iterate_chunks
from slamtune.encoders import Encoder
from slamtune.models import use_eval_mode

MAX_LABELED = 2000
MAX_UNLABELED = 3000
MAX_UNLABELED_VALUES = 2**25  # before dimensionality reduction
MAX_DIMENSIONS = 128
MAX_IMAGE_SIDE = 16
MAX_SPECTRUM_LENGTH = 128
NEIGHBOR_COUNT = 10
SMOOTHING_ITERATIONS = 3
SMOOTHING_WEIGHT = 0.8
MAX_CLUSTER_CENTERS = 300
MIN_CLUSTER_FRACTION = 0.05
MIN_CLUSTER_SIZE = 10
MIN_CLUSTER_EXCESS = 1.0  # times the mean distance. With 4 labels per class, about a fifth of data sets exceed it.


@dataclass(frozen=True)
class EmbeddedSubset:
    """Embeddings of a subset of the data.

    Attributes:
        rows: The rows in the data: first the labeled ones, then the unlabeled ones.
        labeled_count: The number of labeled rows.
        embeddings: One per row.
        is_normalized: Whether only directions matter, as in an encoder's space.
    """

    rows: np.ndarray
    labeled_count: int
    embeddings: Tensor
    is_normalized: bool

    @classmethod
    def from_data(cls, data: Data, encoder: Encoder | None, pending: ArrayLike = (), min_unlabeled: int = 0) -> Self:
        """Embed a random subset with `encoder`, or without one if it is None. The `pending` rows count as labeled.

        The permutation does not depend on the labels, so new labels leave the rest of the subset unchanged.
        """
        order = np.random.default_rng(0).permutation(len(data))
        is_labeled = np.isin(order, data.labeled) | np.isin(order, pending)
        unlabeled_count = max(min(MAX_UNLABELED, MAX_UNLABELED_VALUES // data.preprocessor.shape[0]), min_unlabeled)
        labeled_rows = np.sort(order[is_labeled][:MAX_LABELED])
        rows = np.concatenate([labeled_rows, np.sort(order[~is_labeled][:unlabeled_count])])
        embeddings = _embed_without_encoder(data, rows) if encoder is None else _encode_rows(data, rows, encoder)
        return cls(rows, len(labeled_rows), embeddings, encoder is not None)

    @property
    def unlabeled_rows(self) -> np.ndarray:
        return self.rows[self.labeled_count :]

    def find_unlabeled_neighbors(self, count: int) -> np.ndarray:
        """Return, for each labeled sample, the data rows of its `count` nearest unlabeled samples."""
        labeled, unlabeled = self.embeddings.tensor_split([self.labeled_count])
        return self.unlabeled_rows[_find_nearest(labeled, unlabeled, min(count, len(unlabeled)))]

    def find_distant_cluster(self) -> np.ndarray:
        """Return the data rows of a large cluster that is far from every labeled sample: often a class without labels.

        The cluster grows from the neighborhood whose distance to the labeled samples most exceeds both its own radius
        and the median of that distance. The array is empty if there is no such cluster.
        """
        labeled, unlabeled = self.smoothed.tensor_split([self.labeled_count])
        size = max(MIN_CLUSTER_SIZE, int(MIN_CLUSTER_FRACTION * len(unlabeled)))
        if not len(labeled) or len(unlabeled) < 2 * size:
            return self.rows[:0]
        label_distances = torch.cdist(unlabeled, labeled).amin(1)
        center_distances = torch.cdist(unlabeled[:: 1 + len(unlabeled) // MAX_CLUSTER_CENTERS], unlabeled)
        radii, neighborhoods = center_distances.topk(size, largest=False)
        excess = 2 * label_distances[neighborhoods].median(1).values - radii.mean(1) - label_distances.median()
        if excess.max() <= MIN_CLUSTER_EXCESS * center_distances.mean():
            return self.rows[:0]
        core = neighborhoods[excess.argmax()]
        is_member = torch.cdist(unlabeled, unlabeled[core]).mean(1) < label_distances / 2
        return self.unlabeled_rows[is_member.index_fill(0, core, True).numpy()]

    @cached_property
    def smoothed(self) -> Tensor:
        """The embeddings after averaging over the k-nearest-neighbor graph, which tightens clusters."""
        size = len(self.rows)
        count = min(NEIGHBOR_COUNT + 1, max(1, size // 10))
        edges = np.repeat(np.arange(size), count), _find_nearest(self.embeddings, self.embeddings, count).ravel()
        adjacency = sparse.csr_array((np.ones(size * count, np.float32), edges), (size, size))
        adjacency = adjacency + adjacency.T
        x = self.embeddings.numpy()
        for _ in range(SMOOTHING_ITERATIONS):
            x = (1 - SMOOTHING_WEIGHT) * x + SMOOTHING_WEIGHT * (adjacency @ x) / adjacency.sum(1)[:, None]
        return F.normalize(torch.from_numpy(x)) if self.is_normalized else torch.from_numpy(x)


def _find_nearest(queries: Tensor, keys: Tensor, count: int) -> np.ndarray:
    """Return the indices of the nearest `keys`, with shape (queries, count)."""
    return np.concatenate([torch.cdist(batch, keys).topk(count, largest=False).indices for batch in queries.split(512)])


def _encode_rows(data: Data, rows: np.ndarray, encoder: Encoder) -> Tensor:
    with use_eval_mode(encoder):
        if not encoder.fitted:
            encoder.fit(data, rows)
        return torch.cat([encoder.compute_features(data, batch).cpu() for batch in encoder.iterate_batches(rows)])


def _embed_without_encoder(data: Data, rows: np.ndarray) -> Tensor:
    """Return the centered features of `rows`, reduced by PCA if they have more than MAX_DIMENSIONS."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    batches = iterate_chunks(rows, get_batch_size(data.preprocessor.shape))
    x = torch.cat([_extract_features(data, batch) for batch in batches])
    x -= x.mean(0)
    if x.shape[1] <= MAX_DIMENSIONS:
        return x
    return x @ torch.from_numpy(randomized_svd(x.numpy(), MAX_DIMENSIONS, random_state=0)[2].T)


def _extract_features(data: Data, rows: np.ndarray) -> Tensor:
    """Return downscaled images, log spectra of signals, or standardized features whose outliers saturate."""
    mean, std = data.scaling
    x = ((data.inputs(rows).movedim(1, -1) - mean) / torch.where(std > 0, std, torch.inf)).movedim(-1, 1)
    if data.preprocessor.kind == "images":
        return F.adaptive_avg_pool2d(x, (min(MAX_IMAGE_SIDE, x.shape[2]), min(MAX_IMAGE_SIDE, x.shape[3]))).flatten(1)
    if data.preprocessor.kind == "signals":
        spectra = torch.fft.rfft(x, norm="ortho").abs().log1p()
        return F.adaptive_avg_pool1d(spectra, min(MAX_SPECTRUM_LENGTH, spectra.shape[2])).flatten(1)
    return 3 * (x / 3).tanh()
