"""Every public callable documents its parameters, result and exceptions, and every docstring example runs."""

import ast
import doctest
import importlib
import inspect
import re
import textwrap
from annotationlib import Format
from functools import cached_property

import pytest

import slamtune
from tests.helpers import ROOT

PUBLIC_MODULES = ["slamtune", "slamtune.algorithms", "slamtune.encoders", "slamtune.testing"]  # as in docs/api.rst


def is_defined_in_package(value):
    return getattr(value, "__module__", "").partition(".")[0] == "slamtune"


def collect_public_objects():
    """Return the public functions and classes, and the classes' public methods and properties, by qualified name."""
    values = [slamtune.SlamCallback]
    for module in map(importlib.import_module, PUBLIC_MODULES):
        values += [getattr(module, name) for name in module.__all__]
    for owner in [value for value in values if inspect.isclass(value)]:
        for name, member in inspect.getmembers_static(owner):
            if not name.startswith("_") or name == "__call__":
                values.append(member.__func__ if isinstance(member, classmethod | staticmethod) else member)
    objects = {}
    for value in values:
        definition = value.func if isinstance(value, cached_property) else getattr(value, "fget", value)
        is_definition = inspect.isclass(definition) or inspect.isfunction(definition)
        is_field_default = is_definition and definition.__name__ == "<lambda>"
        if is_definition and is_defined_in_package(definition) and not is_field_default:
            objects[definition.__qualname__] = value
    return objects


def collect_doctests():
    doctests = []
    for path in sorted((ROOT / "slamtune").rglob("*.py")):
        if ">>>" in path.read_text():
            module_name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            doctests += doctest.DocTestFinder().find(importlib.import_module(module_name))
    return [test for test in doctests if test.examples]


def get_documented_names(docstring, section):
    """Return the names of the entries in a section of a Google-style docstring."""
    body = "".join(re.findall(rf"^{section}:\n((?: .*\n|\n)*)", docstring + "\n", re.MULTILINE))
    entries = re.findall(r"^ {4}([\w*\\, .]+)(?: \(.*?\))?:", body, re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(entries)))


def get_parameter_names(function):
    return set(inspect.signature(function, annotation_format=Format.STRING).parameters) - {"self", "cls"}


def raises_exception(function):
    """Return whether the body creates an exception and raises it. Abstract methods and re-raising do not count."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    exceptions = [ast.unparse(node.exc) for node in ast.walk(tree) if isinstance(node, ast.Raise) and node.exc]
    return any(not exception.startswith("NotImplementedError") for exception in exceptions)


def find_missing_in_class(owner):
    docstring = inspect.cleandoc(owner.__doc__)
    constructor = owner.__init__
    is_generated = not inspect.isfunction(constructor) or constructor.__code__.co_filename.startswith("<")
    if is_generated:  # a dataclass or a NamedTuple, whose fields may be documented as attributes
        field_names = set(getattr(owner, "_fields", ()))
        if inspect.isfunction(constructor):
            field_names = get_parameter_names(constructor)
        docstrings = "\n".join(inspect.cleandoc(base.__doc__ or "") for base in owner.__mro__)
        return sorted(field_names - get_documented_names(docstrings, "(?:Args|Attributes)"))
    if not is_defined_in_package(constructor):
        return []
    return find_missing_in_function(constructor, docstring + "\n" + inspect.cleandoc(constructor.__doc__ or ""))


def find_missing_in_function(function, docstring):
    missing = sorted(get_parameter_names(function) - get_documented_names(docstring, "Args"))
    returns_none = inspect.signature(function, annotation_format=Format.STRING).return_annotation == "None"
    if not returns_none and not re.search(r"^(Returns|Yields):$", docstring, re.MULTILINE):
        missing.append("Returns:")
    if raises_exception(function) and not get_documented_names(docstring, "Raises"):
        missing.append("Raises:")
    return missing


PUBLIC_OBJECTS = collect_public_objects()


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_docstring_is_complete(name):
    value = PUBLIC_OBJECTS[name]
    docstring = value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
    assert docstring, f"{name} has no docstring"
    missing = []
    if inspect.isclass(value):
        missing = find_missing_in_class(value)
    elif inspect.isfunction(value):
        missing = find_missing_in_function(value, docstring)
    assert not missing, f"the docstring of {name} lacks {', '.join(missing)}"


@pytest.mark.parametrize("test", collect_doctests(), ids=lambda test: test.name)
def test_docstring_example_runs(test):
    messages = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=messages.append).failed, "".join(messages)
