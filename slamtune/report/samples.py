"""Samples in human-readable form: images, line plots of signals, texts or table rows."""

import base64
import io
import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from slamtune.data import Data, TablePreprocessor
from slamtune.data.tables.numbers import SOFT_CLIP_LIMIT
from slamtune.report.charts import BLUE, GREEN, ORANGE
from slamtune.report.markup import Tag, render_table

THUMBNAIL_PIXELS = 96
SIGNAL_PLOT_PIXELS = (150, 56)
MAX_COLUMNS = 6
MAX_CHARACTERS = 280


class Column(NamedTuple):
    """A table column. `decode` converts the values of the features at `feature_indices` to the text of a cell."""

    name: str
    feature_indices: np.ndarray
    decode: Callable[[np.ndarray], str]


class SampleRenderer:
    """Renders rows of `data` as HTML.

    Of a wide table, it shows the columns that differ most between the `predicted_classes` of `rows`.

    Attributes:
        uses_tiles: Whether a sample is a graphic, and not a table row.
        group_size: How many samples fit side by side, or can be read at a glance.
        hides_columns: Whether some columns of a table are omitted.
    """

    def __init__(self, data: Data, rows: np.ndarray, predicted_classes: np.ndarray) -> None:
        self._data = data
        self._kind = data.preprocessor.kind
        self.uses_tiles = self._kind in ("images", "signals")
        self.group_size = {"images": 5, "signals": 2}.get(self._kind, 3)
        self._columns = [] if self.uses_tiles else _get_columns(data)
        max_columns = MAX_COLUMNS // 2 if self._kind == "texts" else MAX_COLUMNS
        self.hides_columns = len(self._columns) > max_columns
        if self.hides_columns:
            features = pd.DataFrame(self._get_features(rows), dtype=np.float64)
            ratios = (features.groupby(predicted_classes).transform("mean").var() / features.var()).fillna(0).to_numpy()
            order = np.argsort([-ratios[column.feature_indices].max() for column in self._columns], kind="stable")
            self._columns = [self._columns[index] for index in sorted(order[:max_columns])]

    def render_tiles(self, rows: np.ndarray, captions: Sequence[str] = ()) -> Tag:
        render = _render_image if self._kind == "images" else _render_signal
        figures = []
        for row, caption in zip_longest(rows, captions):
            graphic = render(self._data.inputs(np.array([row]))[0].numpy())
            figures.append(Tag("figure", graphic, Tag("figcaption", caption), title=str(self._data.ids[row])))
        return Tag("div", figures, class_=f"tiles {self._kind}")

    def render_table(self, rows: np.ndarray, header: list[str], cells: Sequence[list[Any]]) -> Tag:
        """Render one table row per sample: its `cells` under `header`, its ID, and its content."""
        content_header = {"images": ["Sample"], "signals": ["Sample"], "texts": ["Text"]}.get(self._kind, [])
        body = ([*cells[index], str(self._data.ids[row]), *self._render_cells(row)] for index, row in enumerate(rows))
        names = [column.name for column in self._columns]
        return render_table([*header, "ID", *content_header, *names], body, "samples")

    def _render_cells(self, row: int) -> list[Any]:
        if self.uses_tiles:
            return [self.render_tiles(np.array([row]))]
        values = self._get_features(np.array([row]))[0]
        cells = [column.decode(values[column.feature_indices]) for column in self._columns]
        if self._kind != "texts":
            return cells
        text = self._data.samples["text"][row]
        return [Tag("td", text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}…", class_="text"), *cells]

    def _get_features(self, rows: np.ndarray) -> np.ndarray:
        samples = self._data.samples[rows]
        return samples["columns"] if self._kind == "texts" else samples


def _render_image(image: np.ndarray) -> Tag:
    """Render a (channels, height, width) image: RGB for 3 or 4 channels, the first of 2, and otherwise their mean."""
    channels = image[:-1] if len(image) in (2, 4) else image
    pixels = channels.transpose(1, 2, 0) if len(channels) == 3 else channels.mean(0)
    thumbnail = Image.fromarray((255 * pixels).round().astype(np.uint8))
    is_small = max(thumbnail.size) <= THUMBNAIL_PIXELS // 2
    file_format = "png" if is_small else "jpeg"
    buffer = io.BytesIO()
    thumbnail.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    thumbnail.save(buffer, file_format, quality=85)
    url = f"data:image/{file_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return Tag("img", src=url, alt="", class_="small" if is_small else None)


def _render_signal(signal: np.ndarray) -> Tag:
    """Plot the first three channels. Each pixel column spans its minimum and maximum, so that no spike is lost."""
    width, height = SIGNAL_PLOT_PIXELS
    starts = np.unique(np.linspace(0, signal.shape[1], width, endpoint=False).astype(int))
    x_values = np.linspace(0, width, len(starts))
    lines = []
    for channel, color in zip(signal.astype(np.float64), (BLUE, ORANGE, GREEN), strict=False):
        scaled = (channel.max() - channel) / np.ptp(channel) if np.ptp(channel) else np.full_like(channel, 0.5)
        y_values = 2 + (height - 4) * scaled
        spans = zip(x_values, np.minimum.reduceat(y_values, starts), np.maximum.reduceat(y_values, starts), strict=True)
        points = dict.fromkeys(f"{x:.0f},{y:.0f}" for x, *extremes in spans for y in extremes)
        lines.append(Tag("polyline", points=" ".join(points), fill="none", stroke=color))
    return Tag("svg", lines, viewBox=f"0 0 {width} {height}")


def _get_columns(data: Data) -> list[Column]:
    if isinstance(data.preprocessor, TablePreprocessor):
        column_indices = np.array(data.preprocessor.feature_groups)
        return [
            Column(encoding["name"], np.flatnonzero(column_indices == index), partial(_decode_cell, encoding))
            for index, encoding in enumerate(data.preprocessor.columns)
        ]
    names = getattr(data.preprocessor, "names", None) or [f"x[{index}]" for index in range(data.preprocessor.shape[0])]
    return [Column(name, np.array([index]), lambda values: f"{values[0]:.5g}") for index, name in enumerate(names)]


def _decode_cell(encoding: dict[str, Any], values: np.ndarray) -> str:
    """Invert a column's `encoding`, rounded to the precision that it preserves."""
    if "categories" in encoding:
        return encoding["categories"][values.argmax()] if values.any() else "(other)"
    if encoding["flags_missing"] and values[1]:
        return ""
    factor = 1 / math.sqrt(max(1 - (float(values[0]) / SOFT_CLIP_LIMIT) ** 2, 1e-7))
    value = encoding["mean"] + encoding["scale"] * float(values[0]) * factor
    if encoding.get("time") == "date":
        date, time = str(np.datetime64(round(value / 60), "m")).split("T")
        return f"{date} {time}" if "day" in encoding["cycles"] else date
    value = round(value, -math.ceil(math.log10(1e-6 * encoding["scale"] * factor**3))) + 0.0
    if "time" in encoding:
        return f"{'-' if value < 0 else ''}{timedelta(seconds=round(abs(value)))}"
    return f"{value:.12g} {encoding.get('unit') or ''}".strip()
