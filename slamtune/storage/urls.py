"""Parsing storage URLs, and keeping their passwords out of stored files and the process list."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from slamtune.checks import InputError

if TYPE_CHECKING:
    import sqlalchemy

STORAGE_VARIABLE = "SLAMTUNE_STORAGE"


def parse_url(url: str) -> sqlalchemy.URL:
    """Parse `url`, make an SQLite path absolute, and select psycopg for PostgreSQL. Raise InputError if invalid."""
    import sqlalchemy  # slow to import, and the command line imports this module at start-up

    try:
        parsed = sqlalchemy.make_url(url)
    except sqlalchemy.exc.ArgumentError, ValueError:
        raise InputError("storage is not a database URL. Write it as postgresql://user@host/database.") from None
    if "@" in (parsed.host or ""):
        raise InputError("The password in the storage URL contains an @. Percent-encode it as %40.")
    if parsed.drivername == "sqlite" and parsed.database:
        return parsed.set(database=str(Path(parsed.database).resolve()))
    return parsed.set(drivername="postgresql+psycopg") if parsed.drivername in ("postgres", "postgresql") else parsed


def remove_password(url: str) -> str:
    return parse_url(url).difference_update_query(["password"])._replace(password=None).render_as_string()


def has_password(url: str) -> bool:
    return remove_password(url) != parse_url(url).render_as_string(hide_password=False)


def restore_password(url: str) -> str:
    """Return `SLAMTUNE_STORAGE` if `url` has no password and names the same database, and otherwise `url`."""
    full_url = os.environ.get(STORAGE_VARIABLE)
    return full_url if full_url and not has_password(url) and remove_password(full_url) == remove_password(url) else url


def hide_password_from_process_list() -> None:
    """If a URL on the command line has a password, re-execute the command with that URL in the environment."""
    for index, argument in enumerate(sys.argv):
        url = argument.removeprefix("--storage=")
        with suppress(InputError):  # the value of another option; an invalid storage URL is rejected later
            if "://" in url and has_password(url) and os.name == "posix":
                arguments = [*sys.argv[1:index], argument.replace(url, remove_password(url)), *sys.argv[index + 1 :]]
                command = [sys.executable, "-P", "-m", "slamtune", *arguments]
                os.execve(sys.executable, command, os.environ | {STORAGE_VARIABLE: url})
