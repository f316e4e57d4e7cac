"""Copies of slamtune's own modules as a package that an export can import, and the requirements of those modules."""

import ast
import re
import sys
from collections.abc import Iterable
from importlib import metadata
from importlib.resources import files

PACKAGE_NAME = "slamtune_runtime"
ONNXRUNTIME_REQUIREMENT = "onnxruntime>=1.32"  # slamtune itself does not need it, so there is no version to pin
SLAMTUNE_IMPORT = re.compile(r"^( *from )slamtune\.([\w.]+)", re.MULTILINE)
PACKAGE_INIT = '''"""An exported slamtune model. See predict.py."""

from .predict import InputError, classes, predict, predict_proba

__all__ = ["InputError", "classes", "predict", "predict_proba"]
'''


def bundle_modules(module_names: Iterable[str]) -> dict[str, str]:
    """Return the export's source files by path: `module_names`, all that they import, and the entry points."""
    sources = _collect_sources(["export.runtime.model", *(name.removeprefix("slamtune.") for name in module_names)])
    contents = {
        "__init__.py": PACKAGE_INIT,
        "predict.py": _read_source("export.runtime.predict"),
        "requirements.txt": _list_requirements(sources.values()),
    }
    for name, source in sources.items():
        *packages, stem = [PACKAGE_NAME, *name.split(".")]
        contents["/".join([*packages, f"{stem}.py"])] = SLAMTUNE_IMPORT.sub(rf"\1{'.' * len(packages)}\2", source)
        for depth in range(1, len(packages) + 1):
            contents["/".join([*packages[:depth], "__init__.py"])] = ""
    return contents


def _collect_sources(names: list[str]) -> dict[str, str]:
    sources: dict[str, str] = {}
    while names:
        name = names.pop()
        if name not in sources:
            sources[name] = _read_source(name)
            names += [match[2] for match in SLAMTUNE_IMPORT.finditer(sources[name])]
    return sources


def _read_source(name: str) -> str:
    return files("slamtune").joinpath(f"{name.replace('.', '/')}.py").read_text(encoding="utf-8")


def _list_requirements(sources: Iterable[str]) -> str:
    """Pin the installed versions, because another release may decode or tokenize differently."""
    imported = set()
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            imported.add(node.module.partition(".")[0])
    distributions = metadata.packages_distributions()
    names = {distributions[name][0] for name in imported - {"slamtune", "onnxruntime", *sys.stdlib_module_names}}
    pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]
    header = f"# For Python {sys.version_info.major}.{sys.version_info.minor} or newer."
    return "\n".join([header, *sorted([ONNXRUNTIME_REQUIREMENT, *pins], key=str.casefold), ""])
