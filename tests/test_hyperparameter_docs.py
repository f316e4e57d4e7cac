"""docs/hyperparameters.md and the docstrings describe every hyperparameter of every built-in learner."""

import dataclasses
import inspect
import re

import pytest

from slamtune.algorithms import Algorithm
from slamtune.algorithms.registry import BUILTIN_LEARNERS
from tests.helpers import ROOT

PAGE = ROOT / "docs" / "hyperparameters.md"
COMMON_HEADING = "Common to all networks"


def read_table(heading):
    """Return the cells of each hyperparameter's row, by column name, in the section whose heading has `heading`."""
    sections = re.split(r"^#+ ", PAGE.read_text(encoding="utf-8"), flags=re.MULTILINE)
    (section,) = [section for section in sections if heading in section.partition("\n")[0]]
    lines = [line for line in section.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0].strip("`"): dict(zip(header, row, strict=True)) for row in rows}


def format_value(value):
    return f'`"{value}"`' if isinstance(value, str) else f"{value:g}"


def format_range(distribution):
    if distribution is None:
        return ""
    return f"{distribution.low:g} to {distribution.high:g}" + (", log" if distribution.log else "")


@pytest.mark.parametrize("name", BUILTIN_LEARNERS)
def test_page_has_every_hyperparameter_with_its_defaults_and_search_range(name):
    rows = read_table(f"`{name}`")
    if issubclass(BUILTIN_LEARNERS[name], Algorithm):
        rows = read_table(COMMON_HEADING) | rows
    declarations = BUILTIN_LEARNERS[name].get_hyperparameters()
    assert rows.keys() == declarations.keys()
    for key, declaration in declarations.items():
        row = rows[key]
        assert row["default"] == format_value(declaration.default), key
        assert (row.get("CPU default") or row["default"]) == format_value(declaration.cpu_default), key
        assert row["search range"] == format_range(declaration.search), key
        assert row["effect"], key


@pytest.mark.parametrize("name", BUILTIN_LEARNERS)
def test_docstring_has_every_declared_hyperparameter(name):
    learner = BUILTIN_LEARNERS[name]
    for base in filter(dataclasses.is_dataclass, learner.__mro__):
        for key in inspect.get_annotations(base).keys() & learner.get_hyperparameters().keys():
            assert base is Algorithm or re.search(rf"^ +{key}: \S", base.__doc__, re.MULTILINE), (base, key)
