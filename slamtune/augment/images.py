"""Augmentations of (N, C, H, W) images in [0, 1]: a single affine warp for all geometry, then per-pixel arithmetic."""

import functools
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_SHIFT = 0.125  # a fraction of the side length
MAX_ROTATION = math.radians(30)
MAX_SHEAR = 0.3
MAX_LOG_ZOOM = 0.25
MAX_LOG_GAIN = 0.5  # of brightness and contrast
MAX_CUTOUT = 0.5  # a fraction of the side length


@dataclass(frozen=True)
class ImageAugmentation:
    """The default image augmentations. `padding` is the weak one's padding mode; `Augment` documents the rest."""

    flip: bool = False
    flip_vertical: bool = False
    quarter_turns: bool = False
    colour: bool = False
    lighting: bool = True
    padding: str = "border"

    def weak(self, x: Tensor) -> Tensor:
        """Translate by whole pixels, and apply the enabled flips and 90-degree rotations."""
        matrix = self._randomize_orientation(torch.eye(2, device=x.device).expand(len(x), 2, 2))
        return warp_affine(x, matrix, _sample_uniform(x, 2) * 2 * MAX_SHIFT, "nearest", self.padding)

    def strong(self, x: Tensor, strength: float = 1.0) -> Tensor:
        """Rotate, shear, zoom and translate, apply the enabled color and lighting jitter, then apply cutout."""
        angle, shear_x, shear_y, zoom_x, zoom_y = _sample_uniform(x, 5, strength).unbind(1)
        first_row = [(zoom_x * MAX_LOG_ZOOM).exp(), shear_x * MAX_SHEAR]
        second_row = [shear_y * MAX_SHEAR / 2, (zoom_y * MAX_LOG_ZOOM).exp()]
        rotation = build_rotation_matrices(angle * MAX_ROTATION * _sample_bernoulli(x))
        matrix = self._randomize_orientation(rotation @ torch.stack(first_row + second_row, 1).view(-1, 2, 2))
        x = warp_affine(x, matrix, _sample_uniform(x, 2, strength) * 2 * MAX_SHIFT, "bilinear")
        if self.colour:
            x = _jitter_color(x, strength)
        if self.lighting:
            x = _jitter_lighting(x, strength)
        size, row, column = torch.rand(3, len(x), 1, device=x.device)
        return erase_rectangles(x.clamp_(0, 1), size * (MAX_CUTOUT * strength), row, column)

    def _randomize_orientation(self, matrix: Tensor) -> Tensor:
        """Compose (N, 2, 2) matrices with the enabled random flips and 90-degree rotations."""
        if self.flip or self.flip_vertical:
            signs = [1 - 2 * _sample_bernoulli(matrix) * enabled for enabled in (self.flip, self.flip_vertical)]
            matrix = matrix * torch.stack(signs, 1)[:, :, None]
        if self.quarter_turns:
            angles = torch.randint(4, (len(matrix),), device=matrix.device) * (math.pi / 2)
            matrix = build_rotation_matrices(angles) @ matrix
        return matrix


def build_rotation_matrices(radians: Tensor) -> Tensor:
    cos = radians.cos()
    sin = radians.sin()
    return torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)


def warp_affine(x: Tensor, matrix: Tensor, shift: Tensor, mode: str, padding: str = "border") -> Tensor:
    """Sample each output pixel p, in pixels from the image center, at `matrix` @ p + `shift`.

    Args:
        x: (N, C, H, W) images.
        matrix: (N, 2, 2) linear maps.
        shift: (N, 2) offsets in the normalized coordinates of `grid_sample`, where a side has length 2.
        mode: The interpolation mode of `grid_sample`.
        padding: The padding mode of `grid_sample`.
    """
    count, _, height, width = x.shape
    pixels, pixel_size = _get_pixel_grid(height, width, x.device)
    grid = torch.addmm(shift.reshape(-1, 1), (matrix * pixel_size).reshape(-1, 2), pixels)
    if x.device.type == "mps" and padding == "border":  # MPS does not implement border padding
        padding = "reflection"
    return F.grid_sample(x, grid.view(count, 2, height, width).permute(0, 2, 3, 1), mode, padding, align_corners=False)


def erase_rectangles(x: Tensor, size: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """Fill one rectangle of each image with gray, in place. Its size and center are (N, 1) fractions of the sides."""
    row_mask, column_mask = (
        (((torch.arange(side, device=x.device) + 0.5) / side - center).abs() < size / 2).float()
        for side, center in zip(x.shape[2:], (row, column), strict=True)
    )
    return x.lerp_(x.new_full((), 0.5), row_mask[:, None, :, None] * column_mask[:, None, None, :])


@functools.lru_cache(maxsize=8)
@torch.inference_mode(False)
def _get_pixel_grid(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return each pixel's (x, y) offset from the center, and the pixel size in normalized coordinates."""
    columns = torch.arange((1 - width) / 2, width / 2).repeat(height)
    rows = torch.arange((1 - height) / 2, height / 2).repeat_interleave(width)
    return torch.stack([columns, rows]).to(device), torch.tensor([[2 / width], [2 / height]], device=device)


def _jitter_lighting(x: Tensor, strength: float) -> Tensor:
    brightness, contrast = (_sample_uniform(x, 2, strength) * MAX_LOG_GAIN).exp()[:, :, None, None, None].unbind(1)
    mean = x.mean((1, 2, 3), keepdim=True)
    return x.mul_(brightness * contrast).add_(mean * brightness * (1 - contrast))


def _jitter_color(x: Tensor, strength: float) -> Tensor:
    """Randomize saturation and color balance, and solarize about a quarter of the images."""
    saturation, threshold_offset = _sample_uniform(x, 2, strength)[:, :, None, None, None].unbind(1)
    channel_gains = (_sample_uniform(x, x.shape[1], strength) * MAX_LOG_GAIN / 2).exp()[:, :, None, None]
    x = x.mean(1, keepdim=True).lerp(x, 1 + saturation).mul_(channel_gains)
    return torch.where(x > 1.5 + threshold_offset, 1 - x, x)


def _sample_uniform(x: Tensor, count: int, bound: float = 1.0) -> Tensor:
    """Return `count` values from [-bound, bound) for each sample of `x`."""
    return torch.empty(len(x), count, device=x.device).uniform_(-bound, bound)


def _sample_bernoulli(x: Tensor) -> Tensor:
    return torch.empty(len(x), device=x.device).bernoulli_()
