"""The examples of the released documentation, stored in released_examples.md, still run.

Examples that the current page still contains are left to test_docs.py.
"""

import ast
import shlex
from pathlib import Path

import pytest

from tests import test_docs
from tests.helpers import ROOT
from tests.test_docs import extract_code_blocks

run_examples = test_docs.run_examples


def normalize_block(language, code):
    """Return a value that is equal for blocks that differ only in comments and whitespace."""
    if language == "python":
        return ast.dump(ast.parse(code))
    return [shlex.split(line, comments=True) for line in code.splitlines()]


def select_blocks(released_blocks, current_blocks):
    """Return the released blocks up to the last changed one, which may need the variables and files of earlier ones."""
    current = [normalize_block(*block) for block in current_blocks]
    changed = [index for index, block in enumerate(released_blocks) if normalize_block(*block) not in current]
    return released_blocks[: max(changed, default=-1) + 1]


def collect_changed_pages():
    parameters = []
    for section in Path(__file__).with_name("released_examples.md").read_text().split("\n## ")[1:]:
        page_name, _, markdown = section.partition("\n")
        page = ROOT / page_name
        current_blocks = extract_code_blocks(page.read_text()) if page.exists() else []
        if blocks := select_blocks(extract_code_blocks(markdown), current_blocks):
            parameters.append(pytest.param(page_name, blocks, id=page_name))
    return parameters


@pytest.mark.parametrize(("page_name", "blocks"), collect_changed_pages())
def test_released_examples_run(page_name, blocks, run_examples):
    run_examples(blocks, page_name)


def test_blocks_are_selected_up_to_the_last_code_change():
    released = [("python", "a = 1\n"), ("sh", "slamtune demo\n"), ("python", "b = a\n")]
    commented = [("python", "a = 1  # one\n"), ("sh", "slamtune demo  # two\n"), ("python", "b = a\n")]
    assert select_blocks(released, commented) == []
    assert select_blocks(released, [released[0], ("sh", "slamtune --help\n"), released[2]]) == released[:2]
    assert select_blocks(released, []) == released
