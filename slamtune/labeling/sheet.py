"""The contact sheet: thumbnails of the images to label, in one PNG file."""

import io
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from PIL.PngImagePlugin import PngInfo

from slamtune.data import Data
from slamtune.storage.files import SIGNATURE, check_replaceable, write_atomically

TILE_SIZE = 192
GAP = 12
CELL_WIDTH = TILE_SIZE + GAP
CELL_HEIGHT = TILE_SIZE + 20 + GAP  # with the caption
MAX_IMAGES = 600


def write_sheet(path: Path, data: Data, rows_by_line: dict[int, int]) -> None:
    """Write the first MAX_IMAGES pending rows, each captioned with its line in the labeling file and its ID."""
    entries = list(rows_by_line.items())[:MAX_IMAGES]
    column_count = min(len(entries), max(5, math.isqrt(len(entries))))
    size = GAP + column_count * CELL_WIDTH, GAP + math.ceil(len(entries) / column_count) * CELL_HEIGHT
    sheet = Image.new("RGB", size, "white")
    font = ImageFont.load_default(13)
    for index, (line, row) in enumerate(entries):
        left = GAP + index % column_count * CELL_WIDTH
        bottom = GAP + index // column_count * CELL_HEIGHT + TILE_SIZE
        tile = _render_tile(data, row)
        sheet.paste(tile, (left, bottom - tile.height))
        name = " ".join(str(data.ids[row]).encode(errors="replace").decode().split())[-80:]
        while font.getlength(f"{line}:  {name}") > TILE_SIZE:
            name = f"...{name[4:]}"
        ImageDraw.Draw(sheet).text((left, bottom + 3), f"{line}:  {name}", "black", font)
    metadata = PngInfo()
    metadata.add_text("Software", SIGNATURE)
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG", pnginfo=metadata)
    check_replaceable(path)
    write_atomically(path, buffer.getvalue())


def _render_tile(data: Data, row: int) -> Image.Image:
    """Return the image at `row`, resized to fit a tile. Unless it has 3 channels, they are averaged."""
    image = data.inputs(np.array([row]))[0].clamp(0, 1)
    pixels = image.movedim(0, -1) if len(image) == 3 else image.mean(0)
    tile = Image.fromarray((255 * pixels).round().byte().numpy())
    return ImageOps.contain(tile, (TILE_SIZE, TILE_SIZE), Image.Resampling.BICUBIC)
