"""The layers that preprocess a network's input, and those that pool its features."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

INTERPOLATIONS = ["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]  # those that timm accepts


class Standardize(nn.Module):
    """Standardize each channel or feature by a mean and standard deviation that are saved with the weights."""

    def __init__(self, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.mean = nn.Buffer(mean.clone())
        self.std = nn.Buffer(torch.where(std > 0, std, 1))

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1,) + (1,) * (x.ndim - 2)
        return (x - self.mean.view(shape)).div_(self.std.view(shape))


class GlobalAveragePool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        """Average (N, C, H, W) to (N, C). Unlike that of `AdaptiveAvgPool2d`, the gradient is channels-last."""
        return x.permute(0, 2, 3, 1).mean((1, 2))


class SelectUnaugmented(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        """Select the unaugmented embedding from (N, views, width). Return (N, width) inputs unchanged."""
        return x[:, 0] if x.ndim == 3 else x


def build_linear_head(width: int, n_classes: int) -> nn.Sequential:
    """Build the linear classifier that trains on an encoder's features."""
    return nn.Sequential(SelectUnaugmented(), nn.Linear(width, n_classes))


class PartialAveragePool(nn.Module):
    def forward(self, x: Tensor, position_weight: float = 0.25) -> Tensor:
        """Interpolate (N, C, positions) towards its mean over positions, and flatten it.

        The network then learns which patterns occur before it learns where they occur.
        """
        return x.mean(2, keepdim=True).lerp(x, position_weight).flatten(1) / x.shape[2] ** 0.5


class Resize(nn.Module):
    """Resizes images to a network's input size, and expands grayscale images to its number of channels.

    The filters are Pillow's, which timm's transforms use. Each axis is resampled by a matrix product, which gives the
    same result in torch and in ONNX.

    Args:
        interpolation: One of `INTERPOLATIONS`. None is for networks that were stored without one: torch's bicubic
            filter, with antialiasing only if the height shrinks.
    """

    def __init__(self, channels: int, height: int, width: int, interpolation: str | None = None) -> None:
        super().__init__()
        self.channels = channels
        self.size = (height, width)
        self.interpolation = interpolation

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            if self.interpolation is None:
                x = F.interpolate(x, self.size, mode="bicubic", antialias=x.shape[2] > self.size[0])
            else:
                row_weights = _compute_filter(int(x.shape[2]), self.size[0], self.interpolation)
                column_weights = _compute_filter(int(x.shape[3]), self.size[1], self.interpolation)
                with torch.autocast(x.device.type, enabled=False):
                    x = torch.tensor(row_weights).to(x) @ x @ torch.tensor(column_weights).to(x).T
        return x.expand(-1, self.channels, -1, -1)


@lru_cache(maxsize=16)
def _compute_filter(input_size: int, output_size: int, interpolation: str) -> np.ndarray:
    """Return the filter as an (output_size, input_size) matrix, by resizing the identity matrix along one axis."""
    identity = Image.fromarray(np.eye(input_size, dtype=np.float32))
    return np.array(identity.resize((input_size, output_size), Image.Resampling[interpolation.upper()]))
