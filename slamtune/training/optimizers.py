"""The optimizers: SGD as the papers use it, and Muon for convolutions."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

MUON_LEARNING_RATE_FACTOR = 3.0  # relative to the SGD learning rate of the other parameters
NEWTON_SCHULZ_ITERATIONS = 3
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315  # of x, x^3 and x^5


class NesterovSGD:
    """SGD with Nesterov momentum, and weight decay only on parameters with two or more dimensions.

    It calls torch's functional SGD, because `torch.optim.SGD` imports the compiler, which costs each worker a second.
    """

    def __init__(self, parameters: list[nn.Parameter], weight_decay: float, momentum: float) -> None:
        self._pairs = [(parameter, torch.zeros_like(parameter)) for parameter in parameters if parameter.requires_grad]
        self._weight_decay = weight_decay
        self._update = partial(sgd, momentum=momentum, dampening=0, nesterov=True, maximize=False, fused=True)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them."""
        active = [(tensor, tensor.grad, buffer) for tensor, buffer in self._pairs if tensor.grad is not None]
        for has_decay in (True, False):
            if group := [entry for entry in active if (entry[0].ndim > 1) == has_decay]:
                parameters, gradients, buffers = map(list, zip(*group, strict=True))
                weight_decay = self._weight_decay if has_decay else 0
                self._update(parameters, gradients, buffers, weight_decay=weight_decay, lr=learning_rate)
        for parameter, _ in self._pairs:
            parameter.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        return {f"momentum.{index}": buffer for index, (_, buffer) in enumerate(self._pairs)}


class Muon:
    """Muon (Jordan et al., 2024) for convolutions: each update is the orthogonalized Nesterov momentum.

    Instead of weight decay, each weight is rescaled to its initial norm after every update.
    """

    def __init__(self, filters: list[nn.Parameter], momentum: float, dtype: torch.dtype) -> None:
        self._layers = [(weight, torch.zeros_like(weight), weight.detach().norm()) for weight in filters]
        self._momentum = momentum
        self._dtype = dtype

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them."""
        for weight, velocity, norm in self._layers:
            if weight.grad is not None:
                velocity.mul_(self._momentum).add_(weight.grad)
                update = weight.grad.add_(velocity, alpha=self._momentum).movedim(1, -1)  # channels-last needs no copy
                update = orthogonalize_matrix(update.flatten(1).to(self._dtype)).reshape(update.shape).movedim(-1, 1)
                weight.addcmul_(update, norm, value=-MUON_LEARNING_RATE_FACTOR * learning_rate / len(weight) ** 0.5)
                weight.mul_(norm / weight.norm())
                weight.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        return {f"velocity.{index}": velocity for index, (_, velocity, _) in enumerate(self._layers)}


def list_muon_parameters(model: nn.Module) -> list[nn.Parameter]:
    """Return the trainable convolution weights, except all-zero ones, which have no norm to preserve."""
    layers = [module for module in model.modules() if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    weights = dict.fromkeys(layer.weight for layer in layers)
    return [weight for weight in weights if isinstance(weight, nn.Parameter) and weight.requires_grad and weight.any()]


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move all but the smallest singular values to about 1, by Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
