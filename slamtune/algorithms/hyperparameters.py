"""Declaration of a learner's hyperparameters as dataclass fields."""

import math
from dataclasses import field
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, CategoricalDistribution

from slamtune.checks import check_name, check_number


class Hyperparameter(NamedTuple):
    """The declaration of one hyperparameter, as `setting` or `choice` made it.

    Args:
        default: The published value.
        cpu_default: The default without CUDA.
        search: The default search range, or None if the hyperparameter is fixed by default.
        low: The smallest valid number.
        high: The largest valid number.
        choices: All valid values, if they are strings.
    """

    default: float | str
    cpu_default: float | str
    search: BaseDistribution | None
    low: float = 0
    high: float = 0
    choices: tuple[str, ...] = ()


def check_value(name: str, value: object, hyperparameter: Hyperparameter) -> None:
    """Raise `InputError` if `value` is not valid for the hyperparameter `name`."""
    if hyperparameter.choices:
        check_name(name, value, hyperparameter.choices)
    else:
        is_integer = isinstance(hyperparameter.default, int)
        check_number(name, value, hyperparameter.low, hyperparameter.high, integer=is_integer)


def setting(
    default: float,
    *,
    low: float = 0,
    high: float = math.inf,
    search: BaseDistribution | None = None,
    on_cpu: float | None = None,
) -> Any:
    """Declare a numeric hyperparameter of a learner.

    Args:
        default: The value when it is neither searched nor given in `space=`. If it is an int, only integers are valid.
        low: The smallest valid value.
        high: The largest valid value.
        search: The Optuna distribution to search by default. None fixes the hyperparameter at `default`.
        on_cpu: A default for studies without CUDA, where the published batch sizes are too slow to search with.

    Returns:
        A dataclass field.
    """
    hyperparameter = Hyperparameter(default, default if on_cpu is None else on_cpu, search, low, high)
    return field(default=default, metadata={Hyperparameter: hyperparameter})


def choice(default: str, *others: str, searched: bool = False) -> Any:
    """Declare a categorical hyperparameter of a learner.

    Args:
        default: The value when it is neither searched nor given in `space=`.
        *others: The other valid values.
        searched: Whether all values are searched by default.

    Returns:
        A dataclass field.
    """
    choices = (default, *others)
    search = CategoricalDistribution(choices) if searched else None
    return field(default=default, metadata={Hyperparameter: Hyperparameter(default, default, search, choices=choices)})
