"""The command-line interface. torch is imported only by the commands that need it."""

from slamtune.cli.commands import app, main
