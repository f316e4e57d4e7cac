"""The papers' strong augmentation policies: RandAugment as FixMatch uses it, and ReMixMatch's CTAugment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from slamtune.augment import operations as ops
from slamtune.augment.images import MAX_CUTOUT

OPERATIONS_PER_IMAGE = 2
BIN_COUNT = 17
MATCH_DECAY = 0.99
MATCH_THRESHOLD = 0.8

type Transform = Callable[[Tensor], Tensor]


class Operation(NamedTuple):
    """An image operation, its magnitude range, the magnitude at which it is the identity, and its CTAugment bins."""

    function: Callable[[Tensor, Tensor], Tensor]
    low: float
    high: float
    neutral: float = 0
    bin_count: int = BIN_COUNT


ADJUSTMENTS = (ops.adjust_brightness, ops.adjust_saturation, ops.adjust_contrast, ops.adjust_sharpness)
COMMON_OPERATIONS = [
    Operation(ops.apply_identity, 0, 0),
    Operation(ops.solarize_images, 0, 1, neutral=1),
    *(Operation(partial(ops.shear_images, axis=axis), -0.3, 0.3) for axis in (0, 1)),
    *(Operation(partial(ops.translate_images, axis=axis), -0.3, 0.3) for axis in (0, 1)),
]
RAND_AUGMENT = [
    *COMMON_OPERATIONS,
    *(Operation(function, 0.05, 0.95, neutral=1) for function in ADJUSTMENTS),
    *(Operation(function, 1, 1) for function in (ops.apply_autocontrast, ops.equalize_histogram)),
    Operation(ops.posterize_images, 4, 9, neutral=8),
    Operation(ops.rotate_images, -30, 30),
]
CT_AUGMENT = [
    *COMMON_OPERATIONS,
    *(Operation(function, 0.1, 2, neutral=1) for function in ADJUSTMENTS),
    *(Operation(function, 0, 1) for function in (ops.apply_autocontrast, ops.equalize_histogram)),
    *(Operation(function, 0, 1) for function in (ops.invert_images, ops.smooth_images, ops.blur_images)),
    Operation(ops.posterize_images, 1, 9, neutral=8, bin_count=8),
    Operation(ops.rotate_images, -45, 45),
    Operation(ops.zoom_images, 0.5, 1, neutral=1),
    Operation(ops.apply_cutout, 0, MAX_CUTOUT),
]


@dataclass(frozen=True)
class RandAugment:
    """The weak augmentation, then two random operations at uniformly random magnitudes, then cutout."""

    weak: Transform

    def __call__(self, x: Tensor, strength: float = 1.0) -> Tensor:
        choices = torch.randint(len(RAND_AUGMENT), (OPERATIONS_PER_IMAGE, len(x)))
        levels = torch.rand(OPERATIONS_PER_IMAGE + 1, len(x), device=x.device)
        x = _apply_operations(RAND_AUGMENT, self.weak(x), choices, levels[:-1], strength)
        return ops.apply_cutout(x, levels[-1] * MAX_CUTOUT * strength)


class CTAugment(nn.Module):
    """The weak augmentation, then two random operations at magnitudes under which the model still predicts the label.

    Attributes:
        bin_mask: (operations, bins), 1 for the magnitude bins that each operation has.
        matches: (operations, bins), the moving average of the true label's probability under each magnitude bin.
    """

    def __init__(self, weak: Transform) -> None:
        super().__init__()
        self.weak = weak
        bin_mask = torch.stack([torch.arange(BIN_COUNT) < operation.bin_count for operation in CT_AUGMENT]).float()
        self.bin_mask = nn.Buffer(bin_mask, persistent=False)
        self.matches = nn.Buffer(bin_mask.clone())

    def forward(self, x: Tensor, strength: float = 1.0) -> Tensor:
        weights = self.matches + (1 - MATCH_DECAY) * self.bin_mask  # the offset keeps a row from being all zero
        weights *= weights >= MATCH_THRESHOLD * weights.amax(1, keepdim=True)
        return self._augment_batch(x, weights, strength)[0]

    def update_matches(self, x: Tensor, labels: Tensor, predict_proba: Transform, strength: float = 1.0) -> None:
        """Augment `x` with uniformly sampled bins, and move their `matches` towards the probability of `labels`."""
        augmented, bin_indices = self._augment_batch(x, self.bin_mask, strength)
        match = predict_proba(augmented).gather(1, labels[:, None]).flatten().nan_to_num(0)
        usage = (bin_indices[..., None] == torch.arange(self.matches.numel(), device=x.device)).sum(0).float()
        counts = usage.sum(0)
        self.matches.view(-1).lerp_(match @ usage / counts.clamp_min(1), 1 - MATCH_DECAY**counts)

    def _augment_batch(self, x: Tensor, weights: Tensor, strength: float) -> tuple[Tensor, Tensor]:
        """Sample magnitude bins by `weights`. Return the augmented batch, and the bins' flat indices in `matches`."""
        choices = torch.randint(len(CT_AUGMENT), (OPERATIONS_PER_IMAGE, len(x)))
        rows = choices.to(x.device)
        bins = torch.multinomial(weights[rows.flatten()], 1).view_as(rows)
        levels = (bins + torch.rand(bins.shape, device=x.device)) / self.bin_mask.sum(1)[rows]
        return _apply_operations(CT_AUGMENT, self.weak(x), choices, levels, strength), rows * BIN_COUNT + bins


def _apply_operations(
    operations: Sequence[Operation], x: Tensor, choices: Tensor, levels: Tensor, strength: float
) -> Tensor:
    """Apply the chosen operations to `x`, in place.

    Args:
        operations: The operations to choose from.
        x: (N, C, H, W) images.
        choices: (depth, N) indices into `operations`. They stay on the CPU, which needs each operation's image count.
        levels: (depth, N) magnitudes, from 0 to 1 over the range of the chosen operation.
        strength: Scales each magnitude's distance from its neutral value.
    """
    for choice, level in zip(choices, levels, strict=True):
        groups = choice.argsort(stable=True).to(x.device).split(choice.bincount(minlength=len(operations)).tolist())
        for (function, low, high, neutral, _), rows in zip(operations, groups, strict=True):
            if len(rows):
                x[rows] = function(x[rows], neutral + strength * (low + (high - low) * level[rows] - neutral))
    return x
