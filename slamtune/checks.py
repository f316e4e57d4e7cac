"""slamtune's exceptions, and argument checks whose messages name the parameter, its value and the fix."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """An argument or an input file is invalid. The message names the cause and the fix."""


class EncodingError(InputError):
    """A file cannot be decoded with `encoding`."""

    def __init__(self, message: str, encoding: str = "utf-8") -> None:
        super().__init__(message)
        self.encoding = encoding


class StorageError(RuntimeError):
    """The database or the artifact store failed. Finished trials are safe, and calling again resumes the study."""


def check_name(parameter: str, name: object, valid_names: Iterable[str]) -> None:
    """Raise `InputError`, with the closest match, unless `name` is one of `valid_names`."""
    names = list(valid_names)
    if isinstance(name, str) and name in names:
        return
    matches = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    listing = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    raise InputError(f"Unknown {parameter} {name!r}.{hint} Choose from: {listing}.")


def check_number(parameter: str, value: object, low: float, high: float = math.inf, *, integer: bool = False) -> None:
    """Raise `InputError` unless `value` is a finite number from `low` to `high`."""
    if isinstance(value, Integral if integer else Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and low <= number <= high:
            return
    bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    raise InputError(f"{parameter} must be {'an integer' if integer else 'a number'} {bounds}, not {value!r}.")
