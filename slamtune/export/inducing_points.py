"""Replacements for stored rows: cluster centers to export, and synthetic rows to fit on.

DUPLICATE_DISTANCE and MIN_CENTER_DISTANCE are fractions of the rows' root-mean-square distance from their mean.
"""

import torch
from torch import Tensor

from slamtune.algorithms.classical.layers import CHUNK_SIZE

MIN_CLUSTER_SIZE = 5  # distinct rows
MAX_CENTER_COUNT = 600
MIN_POINT_COUNT = 300  # Gaussian samples make up for missing centers
DUPLICATE_DISTANCE = 0.05  # rows this close count as one
MIN_CENTER_DISTANCE = 0.02  # from a center to every row
NEIGHBOR_COUNT = 10


def select_inducing_points(rows: Tensor, generator: torch.Generator) -> Tensor:
    """Return centers of clusters of at least MIN_CLUSTER_SIZE distinct rows, plus Gaussian samples if too few."""
    radius = compute_radius(rows)
    distinct_rows = _remove_duplicates(rows, DUPLICATE_DISTANCE * radius)
    centers = _compute_centers(distinct_rows, max(MIN_CLUSTER_SIZE, len(distinct_rows) // MAX_CENTER_COUNT))
    centers = centers[torch.cdist(centers, rows).amin(1) > MIN_CENTER_DISTANCE * radius]  # the mean of 1 to 5 is 3
    return torch.cat([centers, sample_gaussian(rows, max(0, MIN_POINT_COUNT - len(centers)), generator)])


def compute_radius(rows: Tensor) -> float:
    """Return the root-mean-square distance from the mean, or 1 if all rows are equal."""
    radius = float(rows.var(0, correction=0).sum().sqrt())
    return radius if radius > 1e-4 else 1.0


def sample_gaussian(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw samples that depend on `rows` only through their mean and covariance.

    Random combinations of the rows would have the same distribution, but could be solved for them given the seed.
    """
    mean = rows.mean(0)
    if not count:
        return rows[:0]
    _, singular_values, axes = torch.linalg.svd(rows - mean, full_matrices=False)
    latent = torch.randn(count, len(axes), generator=generator) * singular_values / len(rows) ** 0.5
    noise = torch.randn(count, len(mean), generator=generator) * 0.1 * compute_radius(rows) / len(mean) ** 0.5
    return mean + latent @ axes + noise


def synthesize_rows(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Generate rows like new data: a row's local mean, plus the residuals of other rows. They are never exported."""
    neighbor_count = min(NEIGHBOR_COUNT, len(rows))
    distances = (torch.addmm(rows.square().sum(1), chunk, rows.T, alpha=-2) for chunk in rows.split(CHUNK_SIZE))
    neighbors = torch.cat([chunk.topk(neighbor_count, largest=False).indices for chunk in distances])
    local_means = torch.nn.functional.embedding_bag(neighbors, rows, mode="mean")
    residuals = rows - local_means
    base, other = torch.randint(len(rows), (2, count), generator=generator)
    neighbor = neighbors[base, torch.randint(neighbor_count, (count,), generator=generator)]
    coefficients = torch.randn(3, count, 1, generator=generator) * 0.7
    return local_means[base] + (coefficients * residuals[torch.stack([base, neighbor, other])]).sum(0)


def _remove_duplicates(rows: Tensor, tolerance: float) -> Tensor:
    """Return the rows that have no earlier row within `tolerance`."""
    is_duplicate = [
        (torch.cdist(rows[start : start + CHUNK_SIZE], rows[: start + CHUNK_SIZE]) <= tolerance).tril(start - 1).any(1)
        for start in range(0, len(rows), CHUNK_SIZE)
    ]
    return rows[~torch.cat(is_duplicate)]


def _compute_centers(rows: Tensor, cluster_size: int) -> Tensor:
    """Return the means of disjoint clusters (microaggregation): each unassigned row takes its nearest such rows."""
    centers = rows.new_empty(len(rows) // cluster_size, rows.shape[1])
    norms = rows.square().sum(1)  # infinite once a row is assigned
    for center in centers:
        seed_row = rows[norms.isfinite().int().argmax()]
        members = torch.addmv(norms, rows, seed_row, alpha=-2).topk(cluster_size, largest=False).indices
        center.copy_(rows[members].mean(0))
        norms[members] = torch.inf
    return centers
