"""The networks of all folds: as a list, which is the stored form, or stacked into batched weights for training."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from slamtune.models.folds import FoldEnsemble, build_training_masks


class FoldNetworks(nn.ModuleList):
    """A `torch.nn.ModuleList` of one network for each cross-validation fold, to use as a `FoldEnsemble`'s members."""

    def forward(self, x: Tensor) -> Tensor:
        """Run every network on the same inputs.

        Args:
            x: Inputs of shape (N, ...).

        Returns:
            Logits of shape (folds, N, classes).
        """
        return torch.stack([member(x.clone()) for member in self])  # a member may modify its input in place


def build_fold_ensemble(build_network: Callable[[], nn.Module], folds: Tensor) -> FoldEnsemble:
    """Build an untrained model that can load a cross-validated checkpoint, whichever trainer produced it."""
    return FoldEnsemble(FoldNetworks(build_network() for _ in build_training_masks(folds)), folds).eval()


class StackedMLP(nn.Module):
    """MLPs of the same shape, run by batched matrix products: (N, folds, ...) inputs to (N, classes, folds) logits.

    The biases are one-dimensional, because the optimizer applies weight decay to parameters with more dimensions.

    Args:
        members: Networks that satisfy `can_stack`. They must have identical layers before the first linear one.
    """

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.entry = nn.Sequential(*_split_input_layers(members[0])[0])
        stages = list(zip(*map(_list_linear_layers, members), strict=True))
        self.weights = nn.ParameterList(torch.stack([layer.weight.detach().T for layer in stage]) for stage in stages)
        self.biases = nn.ParameterList(torch.cat([layer.bias.detach() for layer in stage]) for stage in stages)

    @staticmethod
    def can_stack(model: nn.Module) -> bool:
        """Return whether `model` ends in alternating linear layers and ReLUs, which hold all of its parameters."""
        _, layers = _split_input_layers(model)
        is_mlp = [type(layer) for layer in layers] == [nn.Linear, nn.ReLU] * (len(layers) // 2) + [nn.Linear]
        return is_mlp and len(list(model.parameters())) == len(layers) + 1  # one weight and bias per linear layer

    def forward(self, x: Tensor) -> Tensor:
        row_count, fold_count = x.shape[:2]
        x = self.entry(x.flatten(0, 1)).view(row_count, fold_count, -1).transpose(0, 1)
        for depth, (weight, bias) in enumerate(self._iterate_layers()):
            x = torch.baddbmm(bias.view(fold_count, 1, -1), x.relu_() if depth else x, weight)
        return x.permute(1, 2, 0)

    def clip_gradients(self, max_norm: float) -> None:
        """Clip the gradient norm of each member to `max_norm`, independently of the other members."""
        fold_count = len(self.weights[0])
        gradients = [tensor.grad.view(fold_count, -1) for tensor in self.parameters() if tensor.grad is not None]
        norms = torch.stack([gradient.norm(dim=1) for gradient in gradients]).norm(dim=0)
        scales = (max_norm / norms).clamp_max(1)[:, None]
        for gradient in gradients:
            gradient.mul_(scales)

    @torch.no_grad()
    def copy_weights_to(self, members: Sequence[nn.Module]) -> None:
        for fold, member in enumerate(members):
            for layer, (weight, bias) in zip(_list_linear_layers(member), self._iterate_layers(), strict=True):
                layer.weight.copy_(weight[fold].T)
                layer.bias.copy_(bias.view(len(members), -1)[fold])

    def _iterate_layers(self) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.weights.parameters(), self.biases.parameters(), strict=True)


def _split_input_layers(model: nn.Module) -> tuple[list[nn.Module], list[nn.Module]]:
    """Return the layers before the first linear layer, and the remaining layers."""
    layers = list(model) if type(model) is nn.Sequential else [model]
    index = next((index for index, layer in enumerate(layers) if isinstance(layer, nn.Linear)), len(layers))
    return layers[:index], layers[index:]


def _list_linear_layers(model: nn.Module) -> list[nn.Linear]:
    return [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
