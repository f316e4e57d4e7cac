"""The layers of fitted classical estimators: modules that have only buffers, and whose operations export to ONNX."""

from typing import ClassVar

import torch
from torch import Tensor, nn

MAX_Z_SCORE = 1e4  # keeps the square of any scaled input finite
CHUNK_SIZE = 512  # rows that are compared with every anchor or tree at once
VOTE_SMOOTHING = 0.01  # the weight of a uniform vote, so that no class has probability 0


class Layer(nn.Module):
    """One stage of a fitted `Classical` estimator, whose whole state is tensors.

    A subclass defines `forward`, and normally no constructor. `Classical.solve` returns instances, and
    `Classical.layers` lists their types. A study stores only the buffers, and restores a layer as
    `LayerType(**buffers)`, so any other attribute is lost.

    The first layer receives (N, width) float32 rows, scaled as `Problem.x` is. Each further layer receives the output
    of the previous one. The last returns (folds, N, classes) logits, one model per cross-validation fold.

    `forward` must compute each row independently of the others, accept N = 0, and run on the device of its input. To
    export, it must use only operations that `torch.onnx.export` supports: no branch on a tensor's value, and no Python
    loop over the rows. `Result.export` otherwise raises an `InputError` that names the layer.

    Args:
        **buffers: The layer's tensors, each of which becomes a buffer of that name. They are copied, so that no two
            models share memory, and floating-point tensors are converted to float32.

    Attributes:
        stores_samples: Set this class attribute to True if a buffer holds individual training samples. A default
            export, which must hold none, then refuses the layer, and `exact=True` exports it.
        integers: The scalar integer buffers as Python integers, by name. Use these for a loop count or a size,
            because the ONNX exporter cannot read a tensor's value.

    Example:
        >>> import torch
        >>> class NearestCentroid(Layer):
        ...     def forward(self, x):  # centroids is (folds, classes, width)
        ...         return -(x[None, :, None] - self.centroids[:, None]).square().sum(3)
        >>> layer = NearestCentroid(centroids=torch.zeros(5, 3, 4))
        >>> restored = NearestCentroid(**layer.state_dict())
        >>> restored(torch.ones(10, 4)).shape
        torch.Size([5, 10, 3])
    """

    stores_samples: ClassVar[bool] = False

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, tensor in buffers.items():
            dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
            self.register_buffer(name, tensor.to(dtype, copy=True, memory_format=torch.contiguous_format))
        scalars = {name: tensor for name, tensor in buffers.items() if tensor.ndim == 0}
        self.integers = {name: int(scalar) for name, scalar in scalars.items() if not scalar.is_floating_point()}


class ChunkedSequential(nn.Sequential):
    """Maps (N, width) inputs to (folds, N, classes) logits, in float32 and CHUNK_SIZE rows at a time."""

    def forward(self, input: Tensor) -> Tensor:
        run_layers = super().forward
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            return run_layers(input)
        with torch.autocast(input.device.type, enabled=False):
            return torch.cat([run_layers(chunk.float()) for chunk in input.split(CHUNK_SIZE)], 1)


class Scale(Layer):
    """Standardizes the features, and clips outliers softly.

    Attributes:
        mean: (width,) values to subtract.
        factor: (width,) values to multiply by.
        reach: The absolute value at which the output saturates.
    """

    mean: Tensor
    factor: Tensor
    reach: Tensor

    def forward(self, x: Tensor) -> Tensor:
        x = ((x - self.mean) * self.factor).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)
        return x * (1 + (x / self.reach).square()).rsqrt()


class Affine(Layer):
    """One linear classifier per fold: maps (N, width) rows to (folds, N, classes) logits.

    Args:
        **buffers: `weight`, of shape (folds, width, classes), and `bias`, of shape (folds, 1, classes).
    """

    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        """Apply each fold's classifier.

        Args:
            x: (N, width) rows.

        Returns:
            (folds, N, classes) logits.
        """
        return x.expand(len(self.weight), -1, -1) @ self.weight + self.bias


class NeighborSearch(Layer):
    """The base of the layers that find each row's nearest anchors, which are stored training samples.

    Attributes:
        basis: (width, components). Distances are measured after projection on its columns.
        anchors: (anchors, components) projected samples.
        norms: The anchors' squared norms, with jitter so that ties are broken identically on every machine.
        count: The number of neighbors.
    """

    stores_samples = True
    basis: Tensor
    anchors: Tensor
    norms: Tensor

    def find_neighbors(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, count) squared distances, less the row's own squared norm, and indices into `anchors`."""
        distances = torch.addmm(self.norms, x @ self.basis, self.anchors.T, alpha=-2)
        return distances.topk(self.integers["count"], largest=False)


def weight_neighbors(distances: Tensor) -> Tensor:
    """Return weights that sum to 1 and fall to 0 at the farthest neighbor, so that a tie for it has no effect."""
    weights = distances[:, -1:] - distances + 1e-9
    return weights / weights.sum(1, keepdim=True)


def sum_votes(classes: Tensor, weights: Tensor, class_count: int) -> Tensor:
    """Convert (folds, N, votes) `classes`, whose `weights` sum to at most 1, to (folds, N, classes) logits."""
    totals = weights.new_zeros(*weights.shape[:2], class_count).scatter_add(2, classes.long(), weights)
    return (totals + (1 + VOTE_SMOOTHING - totals.sum(2, keepdim=True)) / class_count).log()
