"""HTML and SVG generation. Every string is escaped, unless it is a `Markup`."""

import html
import re
from collections.abc import Iterator
from typing import Any, Self

UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
VOID_ELEMENTS = {"br", "img", "meta"}


class Markup(str):
    """A string that is inserted without escaping."""


class Tag(Markup):
    """A serialized element.

    Children may be nested in lists, tuples and iterators. A child or attribute that is None is omitted. The keyword
    `class_` gives the attribute `class`, and `a_b` gives `a-b`.
    """

    def __new__(cls, name: str, /, *children: Any, **attributes: Any) -> Self:
        pairs = "".join(_render_attribute(key, value) for key, value in attributes.items() if value is not None)
        content = "" if name in VOID_ELEMENTS else f"{_render_content(children)}</{name}>"
        return super().__new__(cls, f"<{name}{pairs}>{content}")


def render_table(header: list[Any], rows: Any, class_: str | None = None) -> Tag:
    """Render a scrollable table. A cell that is not a `td` or `th` element is wrapped in one."""
    body = Tag("tbody", (_render_row(row, "td") for row in rows))
    return Tag("div", Tag("table", Tag("thead", _render_row(header, "th")), body, class_=class_), class_="scrollable")


def render_section(title: str, description: str | None, content: Any = None) -> Tag:
    return Tag("section", Tag("h2", title), description and render_muted(description, "p"), content)


def render_muted(text: str, element: str = "span") -> Tag:
    """Render `text` in the secondary text style."""
    return Tag(element, text, class_="muted")


def replace_unprintable(value: object) -> str:
    """Return `str(value)` with U+FFFD for each character that XML or UTF-8 cannot represent."""
    return UNPRINTABLE.sub("\ufffd", str(value))


def _render_row(row: list[Any], name: str) -> Tag:
    cells = (cell if isinstance(cell, Tag) and cell.startswith(("<td", "<th")) else Tag(name, cell) for cell in row)
    return Tag("tr", cells)


def _render_attribute(key: str, value: object) -> str:
    text = replace_unprintable(round(value, 2) if isinstance(value, float) else value)
    return f' {key.rstrip("_").replace("_", "-")}="{html.escape(text)}"'


def _render_content(child: Any) -> str:
    if isinstance(child, list | tuple | Iterator):
        return "".join(_render_content(item) for item in child if item is not None)
    return child if isinstance(child, Markup) else html.escape(replace_unprintable(child))
