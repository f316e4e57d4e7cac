"""The program: its commands, each a thin call of the Python API, and its exit codes."""

import sys
from typing import Annotated

import typer

from slamtune.checks import InputError, StorageError
from slamtune.cli import arguments, demo, results, tuning
from slamtune.storage.urls import hide_password_from_process_list
from slamtune.terminal import print_message

PLUGIN_OPTION = typer.Option(help="Module to import, to register learners or encoders. Repeatable.", metavar="<str>")
TUNING_COMMANDS = (demo.demo, tuning.to_label, tuning.tune, tuning.worker)
STUDY_COMMANDS = (results.show, results.suspects, results.evaluate, results.predict, results.export, results.dashboard)

app = typer.Typer(
    help="Tune semi-supervised classifiers without a validation set.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in TUNING_COMMANDS + STUDY_COMMANDS:
    app.command()(command)


@app.callback()
def import_plugins(plugin: Annotated[list[str] | None, PLUGIN_OPTION] = None) -> None:
    """Import the modules of `--plugin`, which register learners or encoders."""
    for module in plugin or []:
        arguments.import_object(module)


def main() -> None:
    """Run the program. It exits with 2 for invalid input, and with 1 if a file or the storage fails."""
    try:
        hide_password_from_process_list()
        app(prog_name="slamtune")
    except (InputError, StorageError, OSError) as error:
        print_message(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
