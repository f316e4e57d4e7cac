"""The `nn.Module`s that combine trials' models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from slamtune.encoders import Encoder

EPSILON = 1e-12


class EnsembleWeights(NamedTuple):
    """The ensemble's logits are `logit_scale * log(sum(weight * softmax(member / temperature))) + bias`.

    Attributes:
        weights: For each member. They sum to 1, and are exactly 0 for a member that need not run.
        temperatures: For each member.
        bias: For each class.
    """

    weights: list[float]
    temperatures: list[float]
    logit_scale: float
    bias: list[float]

    def combine_logits(self, logits: Tensor) -> Tensor:
        """Map (members, N, classes) logits to the ensemble's (N, classes)."""
        used = [member for member, weight in zip(logits, self.weights, strict=True) if weight]
        return WeightedEnsemble([nn.Identity()] * len(logits), self).combine_logits(used)


class WeightedEnsemble(nn.Module):
    """Maps inputs to logits. It keeps the members with a nonzero weight, and the others may be None."""

    weights: Tensor
    temperatures: Tensor
    bias: Tensor

    def __init__(self, members: Sequence[Any], weights: EnsembleWeights) -> None:
        super().__init__()
        used = [index for index, weight in enumerate(weights.weights) if weight]
        self.members = nn.ModuleList(members[index] for index in used)
        self.logit_scale = weights.logit_scale
        self.register_buffer("weights", torch.tensor(weights.weights)[used])
        self.register_buffer("temperatures", torch.tensor(weights.temperatures)[used])
        self.register_buffer("bias", torch.tensor(weights.bias))

    def forward(self, x: Tensor) -> Tensor:
        return self.combine_logits([member(x) for member in self.members])

    def combine_logits(self, logits: Sequence[Tensor]) -> Tensor:
        """Combine the logits of `members`, for a caller that runs them itself."""
        probabilities = (torch.stack(list(logits)).float() / self.temperatures[:, None, None]).softmax(2)
        return self.logit_scale * ((self.weights[:, None, None] * probabilities).sum(0) + EPSILON).log() + self.bias


class EncodedEnsemble(nn.Module):
    """An ensemble of models on frozen encoders, each of which runs once."""

    def __init__(self, members: Sequence[Any], weights: EnsembleWeights) -> None:
        super().__init__()
        identity = nn.Identity()
        encoders, heads = zip(*map(split_encoder, members), strict=True)
        used = [encoder or identity for encoder, weight in zip(encoders, weights.weights, strict=True) if weight]
        distinct = list(dict.fromkeys(used))
        self.encoders = nn.ModuleList(distinct)
        self.encoder_indices = [distinct.index(encoder) for encoder in used]
        self.blend = WeightedEnsemble(heads, weights)  # the name is part of the keys in model.safetensors

    def forward(self, x: Any) -> Tensor:
        features = [encoder(x) for encoder in self.encoders]
        heads = zip(self.blend.members, self.encoder_indices, strict=True)
        return self.blend.combine_logits([head(features[index]) for head, index in heads])


def build_ensemble(members: Sequence[Any], weights: EnsembleWeights) -> nn.Module:
    """Return one module in eval mode. A member with a weight of 0 may be None."""
    has_encoder = any(split_encoder(member)[0] for member in members)
    return (EncodedEnsemble if has_encoder else WeightedEnsemble)(members, weights).eval()


def split_encoder(model: Any) -> tuple[Encoder | None, Any]:
    """Return a trial's frozen encoder, if it has one, and the rest of its model."""
    if isinstance(model, nn.Sequential) and isinstance(model[0], Encoder):
        return model[0], model[1]
    return None, model
