"""Augmentations of (N, channels, length) signals.

The class may depend on frequency, direction, sign, amplitude or timing. Signals are therefore never stretched,
reversed or inverted, shifts and gains are small, and all channels of a sample are shifted together.
"""

import torch
from torch import Tensor

from slamtune.augment.features import STRONG_NOISE, WEAK_NOISE

MAX_SHIFT = 0.03  # a fraction of the length
MAX_LOG_GAIN = 0.1
MAX_MASK = 0.25  # a fraction of the length


class SignalAugmentation:
    def weak(self, x: Tensor) -> Tensor:
        """Apply a time shift and Gaussian noise."""
        return _add_noise(_shift_in_time(x), WEAK_NOISE)

    def strong(self, x: Tensor, strength: float = 1.0) -> Tensor:
        """Apply a time shift, a random gain, time masking with the channel mean, and Gaussian noise."""
        gain, size, center = torch.rand(3, len(x), 1, 1, device=x.device)
        positions = (torch.arange(x.shape[2], device=x.device) + 0.5) / x.shape[2]
        is_unmasked = (positions - center).abs() >= size * (MAX_MASK * strength) / 2
        scale = is_unmasked * ((2 * gain - 1) * (MAX_LOG_GAIN * strength)).exp()
        return _add_noise(x.mean(2, keepdim=True).lerp(_shift_in_time(x), scale), STRONG_NOISE * strength)


def _shift_in_time(x: Tensor) -> Tensor:
    """Shift each signal by a random whole number of time steps, and pad with the edge value."""
    max_shift = round(MAX_SHIFT * x.shape[2])
    shifts = torch.randint(-max_shift, max_shift + 1, (len(x), 1, 1), device=x.device)
    return x.gather(2, (torch.arange(x.shape[2], device=x.device) + shifts).clamp_(0, x.shape[2] - 1).expand_as(x))


def _add_noise(x: Tensor, level: float) -> Tensor:
    """Add noise in place, scaled by each channel's standard deviation so that low-amplitude signals are preserved."""
    return x.addcmul_(torch.randn_like(x), x.std(2, correction=0, keepdim=True), value=level)
