"""Status messages for a terminal or notebook. They go to standard error, and are never parsed as Rich markup."""

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def print_message(message: str) -> None:
    """Print `message` to standard error, without wrapping its lines."""
    console.print(message, soft_wrap=True)
