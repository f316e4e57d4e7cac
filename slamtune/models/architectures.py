"""The built-in networks: CNNs and an MLP that are small enough to search on a CPU, and wide residual networks."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from slamtune.models.layers import GlobalAveragePool, PartialAveragePool

NEGATIVE_SLOPE = 0.1


def build_image_cnn(shape: tuple[int, ...], n_classes: int) -> list[nn.Module]:
    """Return the layers of a CNN: five convolutions, and one more for each doubling of the side past 40 pixels.

    It downsamples by stride instead of pooling, because on a CPU a small network's time goes mostly into moving
    large activations.
    """
    channels = shape[0]
    side = max(shape[1:])
    layers: list[nn.Module] = []

    def add_block(width: int, kernel_size: int = 3, *, downsample: bool = False) -> None:
        nonlocal channels, side
        stride = 2 if downsample else 1
        layers.append(nn.Conv2d(channels, width, kernel_size, stride, kernel_size // 2, bias=False))
        layers.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
        channels = width
        side = math.ceil(side / stride)

    add_block(16, 5 if side > 16 else 3, downsample=side > 16)
    while side > 20:
        add_block(32, downsample=True)
    add_block(32, downsample=side > 8)
    add_block(64)
    add_block(64, downsample=True)
    add_block(128)
    return [*layers, GlobalAveragePool(), nn.Linear(channels, n_classes)]


def build_signal_cnn(shape: tuple[int, ...], n_classes: int) -> list[nn.Module]:
    """Return the layers of a 1D CNN for (channels, length) signals.

    It downsamples to at most four positions and keeps them separate, because the class may depend on timing.
    """
    channels, length = shape
    layers: list[nn.Module] = []
    depth = 0
    while depth < 3 or length > 4:
        depth += 1
        width = min(64, 16 * depth)
        stride = 4 if length > 512 else min(2, math.ceil(length / 4))
        kernel_size = 9 if stride == 4 or depth == 1 else 5
        layers.append(nn.Conv1d(channels, width, kernel_size, stride, kernel_size // 2, bias=False))
        layers.extend([nn.BatchNorm1d(width), nn.ReLU(inplace=True)])
        channels = width
        length = math.ceil(length / stride)
    return [*layers, PartialAveragePool(), nn.Linear(channels * length, n_classes)]


def build_mlp(shape: tuple[int, ...], n_classes: int, width: int = 128) -> list[nn.Module]:
    """Return the layers of an MLP with two hidden layers."""
    hidden = [nn.Linear(shape[0], width), nn.ReLU(inplace=True), nn.Linear(width, width), nn.ReLU(inplace=True)]
    return [*hidden, nn.Linear(width, n_classes)]


class ResidualBlock(nn.Module):
    """A pre-activation residual block. A projection shortcut branches off after the first activation."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(in_channels)
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        is_projected = in_channels != out_channels
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1, stride, bias=False) if is_projected else None

    def forward(self, x: Tensor) -> Tensor:
        activated = F.leaky_relu_(self.norm1(x), NEGATIVE_SLOPE)
        residual = self.conv2(F.leaky_relu_(self.norm2(self.conv1(activated)), NEGATIVE_SLOPE))
        return residual.add_(x if self.shortcut is None else self.shortcut(activated))


def build_wide_resnet(shape: tuple[int, ...], n_classes: int, depth: int, widen_factor: int) -> list[nn.Module]:
    """Return the layers of WRN-`depth`-`widen_factor`: a stem, and three stages of (depth - 4) / 6 blocks.

    This is the variant of Zagoruyko and Komodakis (2016) that semi-supervised papers use.
    """
    channels = 16
    layers: list[nn.Module] = [nn.Conv2d(shape[0], channels, 3, 1, 1, bias=False)]
    for stage, width in enumerate([16 * widen_factor, 32 * widen_factor, 64 * widen_factor]):
        for block in range((depth - 4) // 6):
            layers.append(ResidualBlock(channels, width, stride=2 if stage and not block else 1))
            channels = width
    layers += [nn.BatchNorm2d(channels), nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True), GlobalAveragePool()]
    layers.append(nn.Linear(channels, n_classes))
    for module in nn.ModuleList(layers).modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, NEGATIVE_SLOPE, mode="fan_out")
    return layers
