"""Writes the HEIC fixtures. It needs pillow-heif, whose encoder is under the GPL and is therefore no dependency."""

from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

DIRECTORY = Path(__file__).parent
QUADRANTS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [128, 128, 128]]], np.uint8)
UPRIGHT = QUADRANTS.repeat(32, 0).repeat(48, 1)

pillow_heif.register_heif_opener()
Image.fromarray(UPRIGHT).save(DIRECTORY / "upright.heic", quality=90)

exif = Image.Exif()
exif[ExifTags.Base.Orientation] = 6  # the encoder stores it both as EXIF and as the container's rotation, as phones do
Image.fromarray(np.rot90(UPRIGHT)).save(DIRECTORY / "rotated.heic", quality=90, exif=exif.tobytes())

uint16_pixels = UPRIGHT.astype("<u2") * 257
pillow_heif.from_bytes("RGB;16", (96, 64), uint16_pixels.tobytes()).save(DIRECTORY / "ten_bit.heic", quality=90)
