"""The package's structure and the style rules that ruff has no check for."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import Counter

import pytest

from tests.helpers import ROOT

# In the order of docs/architecture.md. A module imports only from its own entry and from earlier ones.
LAYERS = re.findall(
    r"`(\w+)(?:/|\.py)`", "".join(re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text()))
)
SOURCE_PATHS = sorted((ROOT / "slamtune").rglob("*.py"))
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in SOURCE_PATHS
}


def list_imports(module):
    """Return the package's modules that `module` imports, also inside functions and under TYPE_CHECKING."""
    names = set()
    for node in ast.walk(ast.parse(MODULE_PATHS[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                names.add(submodule if submodule in MODULE_PATHS else node.module)
    return names & MODULE_PATHS.keys()


def get_layer(module):
    return module.split(".")[1]


def test_each_module_imports_only_from_earlier_layers():
    modules = MODULE_PATHS.keys() - {"slamtune", "slamtune.__main__"}
    assert set(map(get_layer, modules)) == set(LAYERS)
    for module in modules:
        for imported in list_imports(module):
            layer = "integrations" if imported == "slamtune" else get_layer(imported)  # the top level exports those
            assert LAYERS.index(layer) <= LAYERS.index(get_layer(module)), f"{module} imports {imported}"


def test_top_level_names_are_listed_and_imported_without_lightning():
    code = "import pydoc, sys; sys.modules['lightning'] = None; from slamtune import *; pydoc.render_doc('slamtune')"
    process = subprocess.run([sys.executable, "-c", f"{code}; print(tune.__module__)"], capture_output=True, text=True)
    assert process.stdout.strip() == "slamtune.tuning", process.stderr


def test_imports_have_no_cycle():
    order = graphlib.TopologicalSorter({module: list_imports(module) for module in MODULE_PATHS}).static_order()
    assert sorted(order) == sorted(MODULE_PATHS)


def test_scores_and_training_do_not_depend_on_optuna():
    for path in [*ROOT.glob("slamtune/scores/*.py"), *ROOT.glob("slamtune/training/*.py")]:
        assert "optuna" not in path.read_text(), path


def test_no_directory_has_more_than_13_modules():
    assert max(Counter(path.parent for path in SOURCE_PATHS if path.stem != "__init__").values()) <= 13


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (
            r"\._(storage|study_id|trial_id|get_trials|thread_local|filter_study|contains|get_filepath)\b",
            {"optuna_internals.py"},
        ),
        (r"(study|trial)_system_attr", {"client.py", "mirror.py"}),
    ],
)
def test_only_the_storage_layer_uses_optuna_internals_and_system_attributes(pattern, expected):
    assert {path.name for path in SOURCE_PATHS if re.search(pattern, path.read_text())} == expected


def is_packed_assignment(node):
    """Return whether `node` is like `a, b = x, y`, and is not a swap."""
    if not (
        isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
    ):
        return False
    return sorted(map(ast.unparse, node.targets[0].elts)) != sorted(map(ast.unparse, node.value.elts))


def test_no_line_packs_several_assignments():
    paths = [path for name in ("slamtune", "studies", "tests") for path in (ROOT / name).rglob("*.py")]
    lines = [
        f"{path}:{node.lineno}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if is_packed_assignment(node)
    ]
    assert lines == []
