"""Batched equivalents of Pillow's image operations, named as in torchvision where it has them.

Each takes (N, C, H, W) images in [0, 1], with any number of channels, and an (N,) tensor of magnitudes.
A magnitude named `weight` interpolates between the input (0) and the full effect (1).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from slamtune.augment.images import build_rotation_matrices, erase_rectangles, warp_affine

LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def apply_identity(x: Tensor, _: Tensor) -> Tensor:
    return x


def apply_autocontrast(x: Tensor, weight: Tensor) -> Tensor:
    low = x.amin((2, 3), keepdim=True)
    high = x.amax((2, 3), keepdim=True)
    return _blend_images(x, torch.where(high > low, (x - low) / (high - low), x), weight)


def equalize_histogram(x: Tensor, weight: Tensor) -> Tensor:
    levels = _quantize_to_8_bits(x).long().flatten(2)
    counts = levels.new_zeros(*x.shape[:2], 256).scatter_add_(2, levels, torch.ones_like(levels))
    step = (levels.shape[2] - counts.gather(2, levels.amax(2, keepdim=True))) // 255
    lookup_table = (counts.cumsum(2) - counts + step // 2) // step.clamp_min(1)
    equalized = lookup_table.clamp_max(255).gather(2, levels).view(x.shape) / 255
    return _blend_images(x, torch.where(step[..., None] > 0, equalized, x), weight)


def invert_images(x: Tensor, weight: Tensor) -> Tensor:
    return _blend_images(x, 1 - x, weight)


def smooth_images(x: Tensor, weight: Tensor) -> Tensor:
    return _blend_images(x, _filter_images(x, 3, inner_weight=5), weight)


def blur_images(x: Tensor, weight: Tensor) -> Tensor:
    return _blend_images(x, _filter_images(x, 5, inner_weight=0), weight)


def adjust_brightness(x: Tensor, factor: Tensor) -> Tensor:
    return _blend_images(torch.zeros_like(x), x, factor)


def adjust_saturation(x: Tensor, factor: Tensor) -> Tensor:
    return _blend_images(_convert_to_grayscale(x), x, factor)


def adjust_contrast(x: Tensor, factor: Tensor) -> Tensor:
    return _blend_images(_convert_to_grayscale(x).mean((2, 3), keepdim=True), x, factor)


def adjust_sharpness(x: Tensor, factor: Tensor) -> Tensor:
    return _blend_images(_filter_images(x, 3, inner_weight=5), x, factor)


def posterize_images(x: Tensor, bits: Tensor) -> Tensor:
    step = 2 ** (8 - bits.floor().clamp(1, 8))[:, None, None, None]
    return torch.where(step > 1, (_quantize_to_8_bits(x) / step).floor() * step / 255, x)


def solarize_images(x: Tensor, threshold: Tensor) -> Tensor:
    return torch.where(x > threshold[:, None, None, None], 1 - x, x)


def rotate_images(x: Tensor, degrees: Tensor) -> Tensor:
    return warp_affine(x, build_rotation_matrices(degrees.deg2rad()), x.new_zeros(len(x), 2), "nearest", "zeros")


def shear_images(x: Tensor, slope: Tensor, axis: int) -> Tensor:
    """Shear horizontally with the top edge fixed (`axis` 0), or vertically with the left edge fixed (`axis` 1)."""
    return _warp_along_axis(x, axis, slope, slope * x.shape[2 + axis] / x.shape[3 - axis])


def translate_images(x: Tensor, fraction: Tensor, axis: int) -> Tensor:
    """Translate by `fraction` of the side length, horizontally (`axis` 0) or vertically (`axis` 1)."""
    return _warp_along_axis(x, axis, 0, 2 * fraction)


def zoom_images(x: Tensor, fraction: Tensor) -> Tensor:
    """Resize a center crop, whose sides are `fraction` of the image's, to the full size."""
    return warp_affine(x, fraction[:, None, None] * torch.eye(2, device=x.device), x.new_zeros(len(x), 2), "bilinear")


def apply_cutout(x: Tensor, fraction: Tensor) -> Tensor:
    """Fill a random rectangle, whose sides are `fraction` of the image's, with gray."""
    return erase_rectangles(x.clone(), fraction[:, None], *torch.rand(2, len(x), 1, device=x.device))


def _blend_images(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    return start.lerp(end, weight.clamp_min(0)[:, None, None, None]).clamp_(0, 1)


def _quantize_to_8_bits(x: Tensor) -> Tensor:
    return (255 * x).round_().clamp_(0, 255)


def _convert_to_grayscale(x: Tensor) -> Tensor:
    if x.shape[1] != len(LUMA_WEIGHTS):
        return x.mean(1, keepdim=True)
    return (x * x.new_tensor(LUMA_WEIGHTS)[:, None, None]).sum(1, keepdim=True)


def _filter_images(x: Tensor, kernel_size: int, inner_weight: int) -> Tensor:
    """Convolve with a normalized square kernel: 1 on its border, `inner_weight` inside. Edge pixels are unchanged."""
    if min(x.shape[2:]) < kernel_size:
        return x
    kernel = F.pad(x.new_full((kernel_size - 2, kernel_size - 2), inner_weight), [1] * 4, value=1)
    kernels = (kernel / kernel.sum()).expand(x.shape[1], 1, kernel_size, kernel_size)
    radius = kernel_size // 2
    filtered = x.clone()
    filtered[..., radius:-radius, radius:-radius] = F.conv2d(x, kernels, groups=x.shape[1])
    return filtered


def _warp_along_axis(x: Tensor, axis: int, shear: Tensor | float, offset: Tensor) -> Tensor:
    """Shear and translate along one axis. `offset` is in normalized coordinates, where a side has length 2."""
    matrix = torch.eye(2, device=x.device).repeat(len(x), 1, 1)
    matrix[:, axis, 1 - axis] = shear
    return warp_affine(x, matrix, F.pad(offset[:, None], [axis, 1 - axis]), "nearest", "zeros")
