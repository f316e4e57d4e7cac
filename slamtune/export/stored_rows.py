"""The training rows that the models on one encoder store, read back from their layers."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from slamtune.algorithms.classical.kernel import KernelExpansion
from slamtune.algorithms.classical.layers import ChunkedSequential, Layer, NeighborSearch, Scale
from slamtune.algorithms.classical.problem import MAX_ANCHORS, MAX_COMPONENTS, compute_singular_vectors
from slamtune.checks import InputError
from slamtune.export import surrogates
from slamtune.export.inducing_points import select_inducing_points, synthesize_rows
from slamtune.models.folds import FoldEnsemble

SYNTHETIC_COUNT = 3000  # queries, besides the stored rows
MAX_QUERY_VALUES = 2**24


@dataclass(frozen=True)
class StoredRows:
    """The layers that store rows, and those rows.

    Attributes:
        scale: From the models' inputs to the layers' inputs.
        basis: (width, up to MAX_COMPONENTS) orthonormal columns.
        rows: Coordinates in `basis` of the labeled rows, and then of `unlabeled_count` unlabeled ones.
        residual_std: Each column's standard deviation outside the span of `basis`, if a kernel stores whole rows.
    """

    layers: list[KernelExpansion | NeighborSearch]
    scale: Scale
    basis: Tensor
    rows: Tensor
    residual_std: Tensor
    unlabeled_count: int

    @classmethod
    def from_models(cls, models: list[nn.Module]) -> StoredRows | None:
        """Read the rows from `models`, which were fitted on the same features. Return None if they store no row.

        Raises:
            InputError: If a layer stores rows and has no surrogate, or is not its learner's first. Only the first layer
                receives the output of `scale`, which the surrogates are fitted and evaluated on.
        """
        modules = list(nn.ModuleList(models).modules())
        first_layers = [module[1] for module in modules if isinstance(module, ChunkedSequential)]  # after `Scale`
        for layer in (module for module in modules if isinstance(module, Layer) and module.stores_samples):
            problem = f"{type(layer).__name__} stores training samples"
            if type(layer) not in surrogates.REPLACEABLE_LAYERS:
                raise InputError(f"{problem}, so it needs exact=True (--exact).")
            if layer not in first_layers:
                raise InputError(f"{problem} and is not its learner's first layer, so it needs exact=True (--exact).")
        kernels = [module for module in modules if isinstance(module, KernelExpansion)]
        neighborhoods = [module for module in modules if isinstance(module, NeighborSearch)]
        if neighborhoods:
            basis = neighborhoods[0].basis
            rows = neighborhoods[0].anchors
            label_count = next(len(module.folds) for module in modules if isinstance(module, FoldEnsemble))
            unlabeled_count = len(rows) - min(label_count, MAX_ANCHORS)
        elif kernels:
            anchors = kernels[0].anchors
            is_wide = anchors.shape[1] > MAX_COMPONENTS
            basis = compute_singular_vectors(anchors) if is_wide else torch.eye(anchors.shape[1])
            rows = anchors @ basis
            unlabeled_count = 0
        else:
            return None
        whole_rows = kernels[0].anchors if kernels else torch.zeros(1, len(basis))
        residual_std = (whole_rows - whole_rows @ basis @ basis.T).square().mean(0).sqrt()
        scale = next(module for module in modules if isinstance(module, Scale))
        return cls([*kernels, *neighborhoods], scale, basis, rows, residual_std, unlabeled_count)

    def fit_surrogates(self, generator: torch.Generator) -> surrogates.Replacements:
        """Return a layer without rows for each of `layers`."""
        points = select_inducing_points(self.rows, generator)
        queries = self._generate_queries(generator)
        neighborhoods = [layer for layer in self.layers if isinstance(layer, NeighborSearch)]
        fitted = surrogates.fit_neighborhood_surrogates(neighborhoods, points, queries) if neighborhoods else {}
        for layer in self.layers:
            if isinstance(layer, KernelExpansion):
                fitted[layer] = surrogates.fit_kernel_surrogate(layer, points @ self.basis.T, queries)
        return fitted

    def hold_out_rows(self, unlabeled_indices: Tensor, generator: torch.Generator) -> tuple[StoredRows, Tensor]:
        """Return the same layers without some unlabeled rows, and those rows as inputs of the models."""
        is_kept = torch.ones(len(self.rows), dtype=torch.bool)
        is_kept[len(self.rows) - self.unlabeled_count + unlabeled_indices] = False
        layers = [_exclude_anchors(layer, is_kept) for layer in self.layers]
        unlabeled_count = self.unlabeled_count - len(unlabeled_indices)
        remaining = replace(self, layers=layers, rows=self.rows[is_kept], unlabeled_count=unlabeled_count)
        return remaining, self._invert_scale(self._reconstruct_rows(self.rows[~is_kept], generator))

    def synthesize_inputs(self, count: int, generator: torch.Generator) -> Tensor:
        """Generate inputs of the models that resemble new data."""
        return self._invert_scale(self._generate_rows(count, generator))

    def _generate_queries(self, generator: torch.Generator) -> Tensor:
        """Return stored and synthetic rows, shuffled, on which the surrogates learn the layers' outputs."""
        max_count = MAX_QUERY_VALUES // len(self.basis) // 2
        stored = self._reconstruct_rows(self.rows[-max_count:], generator)
        queries = torch.cat([stored, self._generate_rows(min(SYNTHETIC_COUNT, max_count), generator)])
        return queries[torch.randperm(len(queries), generator=generator)]

    def _generate_rows(self, count: int, generator: torch.Generator) -> Tensor:
        """Replace a random fraction of the variance with noise, since new rows lie outside the span of a few."""
        rows = self._reconstruct_rows(synthesize_rows(self.rows, count, generator), generator)
        mean = rows.mean(0)
        noise = torch.randn(rows.shape, generator=generator) * rows.std(0)
        exponent = 3 * min(1, len(self.rows) / len(self.basis)) ** 0.5  # more noise with fewer rows than columns
        fractions = torch.rand(count, 1, generator=generator) ** exponent
        return mean + (1 - fractions).sqrt() * (rows - mean) + fractions.sqrt() * noise

    def _reconstruct_rows(self, coordinates: Tensor, generator: torch.Generator) -> Tensor:
        """Map `coordinates` in `basis` to whole rows, with noise for the components outside it."""
        noise = torch.randn(len(coordinates), len(self.basis), generator=generator)
        return coordinates @ self.basis.T + noise * self.residual_std

    def _invert_scale(self, rows: Tensor) -> Tensor:
        """Invert `scale`. A constant column has a factor of 0, and gets its mean."""
        standardized = rows * (1 - (rows / self.scale.reach).square()).clamp_min(1e-4).rsqrt()
        return self.scale.mean + torch.where(self.scale.factor > 0, standardized / self.scale.factor, 0)


def _exclude_anchors(layer: KernelExpansion | NeighborSearch, is_kept: Tensor) -> KernelExpansion | NeighborSearch:
    """Return `layer` with the excluded anchors at an infinite distance. A kernel has no unlabeled row to exclude."""
    if isinstance(layer, KernelExpansion):
        return layer
    return type(layer)(**layer.state_dict() | {"norms": torch.where(is_kept, layer.norms, torch.inf)})
