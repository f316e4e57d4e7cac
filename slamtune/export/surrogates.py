"""Layers without rows, each fitted by ridge regression to the outputs of a layer that stores rows.

The ridge penalties are relative to each feature's variance.
"""

import torch
from torch import Tensor, nn

from slamtune.algorithms.classical.kernel import KernelExpansion
from slamtune.algorithms.classical.layers import CHUNK_SIZE, VOTE_SMOOTHING, Layer, NeighborSearch
from slamtune.algorithms.classical.propagation import NeighborVote
from slamtune.algorithms.classical.smoothed import NeighborFeatures

NEIGHBORHOOD_PENALTY = 1e-3
KERNEL_PENALTY = 3e-5
DECAY = 4.0
DECAY_RANK = 8
MAX_KERNEL_POINTS = 300
MAX_KERNEL_QUERIES = 2500
REPLACEABLE_LAYERS = (KernelExpansion, NeighborFeatures, NeighborVote)  # a subclass may compute anything
Replacements = dict[nn.Module, nn.Module]  # the new layer by the old one


class RadialBasis(Layer):
    """Regression on a row's normalized similarity to each inducing point, with a linear term."""

    basis: Tensor  # (width, components): distances are taken along its columns
    points: Tensor  # (points, components)
    offset: Tensor  # a similarity is (squared distance + offset) ** -exponent
    exponent: Tensor
    weight: Tensor  # (points + components, outputs)

    def compute_features(self, x: Tensor) -> Tensor:
        x = x @ self.basis
        squares = torch.addmm(self.points.square().sum(1), x, self.points.T, alpha=-2) + x.square().sum(1, keepdim=True)
        similarities = (-self.exponent * (squares.clamp_min(0) + self.offset).log()).softmax(1)
        similarities = similarities.clamp_min(1e-12)  # products of smaller values are subnormal, and slow
        return torch.cat([similarities, x], 1)


class FeatureSurrogate(RadialBasis):
    """Replaces `NeighborFeatures`: it predicts the mean value of a row's neighbors."""

    axes: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, x @ self.axes, self.compute_features(x) @ self.weight], 1)


class VoteSurrogate(RadialBasis):
    """Replaces `NeighborVote`: it predicts each fold's vote fractions."""

    bias: Tensor  # (folds, 1, classes)

    def forward(self, x: Tensor) -> Tensor:
        fold_count, _, class_count = self.bias.shape
        votes = (self.compute_features(x) @ self.weight).unflatten(1, (fold_count, class_count)).transpose(0, 1)
        return votes.clamp_min(VOTE_SMOOTHING / class_count).log() + self.bias


class KernelSurrogate(KernelExpansion):
    """A `KernelExpansion` whose anchors are inducing points, with a linear term for the directions that they miss."""

    stores_samples = False
    slope: Tensor  # (folds, width, classes)

    def estimate_probabilities(self, x: Tensor) -> Tensor:
        return super().estimate_probabilities(x) + x.expand(len(self.slope), -1, -1) @ self.slope


def fit_neighborhood_surrogates(layers: list[NeighborSearch], points: Tensor, queries: Tensor) -> Replacements:
    """Fit one surrogate per layer. The layers search the same rows, so one regression serves them all.

    `points` are coordinates in the layers' basis. The log similarity falls by DECAY, on average, from a query's nearest
    point to the one of rank DECAY_RANK.
    """
    basis = layers[0].basis
    distances = torch.cdist(queries[:CHUNK_SIZE] @ basis, points).square().topk(DECAY_RANK, largest=False).values
    offset = distances[:, 0].median() / 2 + 1e-4
    logs = (distances + offset).log()
    exponent = DECAY / (logs[:, -1] - logs[:, 0]).mean().clamp_min(1e-2)
    shared = {"basis": basis, "points": points, "offset": offset, "exponent": exponent}
    features = RadialBasis(**shared).compute_features(queries)
    targets = [torch.cat([_compute_targets(layer, chunk) for chunk in queries.split(CHUNK_SIZE)]) for layer in layers]
    weight, intercept = _solve_ridge(features, torch.cat(targets, 1), NEIGHBORHOOD_PENALTY)
    weight[: len(points)] += intercept  # the similarities sum to 1
    weights = weight.split([target.shape[1] for target in targets], 1)
    return {
        layer: FeatureSurrogate(**shared, weight=weight, axes=layer.axes)
        if isinstance(layer, NeighborFeatures)
        else VoteSurrogate(**shared, weight=weight, bias=layer.get_buffer("bias"))
        for layer, weight in zip(layers, weights, strict=True)
    }


def fit_kernel_surrogate(layer: KernelExpansion, points: Tensor, queries: Tensor) -> KernelSurrogate:
    """Keep each fold's metric, and refit its weights on `points`."""
    points = points[:MAX_KERNEL_POINTS]
    queries = queries[:MAX_KERNEL_QUERIES]
    norms = layer.scales.square() @ points.square().T + (points @ layer.directions).square().sum(2)
    shared = {"anchors": points, "norms": norms, "scales": layer.scales, "directions": layer.directions}
    inducing = KernelExpansion(**shared, bias=layer.bias)
    kernels = torch.cat([inducing.compute_kernels(chunk) for chunk in queries.split(CHUNK_SIZE)], 1)
    targets = torch.cat([layer.estimate_probabilities(chunk) for chunk in queries.split(CHUNK_SIZE)], 1)
    # To first order, each class's estimate is linear along the weighted sum of the anchors.
    gradients = layer.apply_metric(layer.weight.mT @ layer.anchors).mT
    weight, intercept = _solve_ridge(torch.cat([kernels, queries @ gradients], 2), targets, KERNEL_PENALTY)
    slope = gradients @ weight[:, len(points) :]
    return KernelSurrogate(**shared, weight=weight[:, : len(points)], slope=slope, bias=intercept[:, 0])


def _compute_targets(layer: NeighborSearch, queries: Tensor) -> Tensor:
    """Return the part of the layer's output that depends on its rows, as (queries, outputs)."""
    if isinstance(layer, NeighborVote):
        return (layer(queries) - layer.bias).exp().transpose(0, 1).flatten(1)
    return layer(queries)[:, -layer.anchors.shape[1] :]


def _solve_ridge(features: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Return the weight and the intercept. Leading axes are batch axes."""
    feature_means = features.mean(-2, keepdim=True)
    target_means = targets.mean(-2, keepdim=True)
    features = features - feature_means
    gram = (features.mT @ features).double()
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    diagonal += penalty * diagonal + 1e-4
    weight = torch.linalg.solve(gram, (features.mT @ (targets - target_means)).double()).float()
    return weight, target_means - feature_means @ weight
