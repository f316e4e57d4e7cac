"""A temporary PostgreSQL server on 127.0.0.1, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Self

import psycopg

PASSWORD = "s3cret-word"


def find_bin_directory() -> Path | None:
    """Return the directory of PostgreSQL's executables, or None if it is not installed."""
    debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    initdb_path = debian_paths[0] if debian_paths else shutil.which("initdb")
    return Path(initdb_path).parent if initdb_path else None


def find_free_port() -> int:
    """Return a TCP port on 127.0.0.1 that is not in use."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    """A context manager that starts a server in a temporary directory, and deletes it on exit."""

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="slamtune-postgres-"))
        self.port = find_free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        (self.directory / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.directory, self._user)
        self._run_program("initdb", "-U", "tuner", "--pwfile", "password", "-A", "scram-sha-256", "--no-sync")
        self.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop()
        shutil.rmtree(self.directory)

    @property
    def pid(self) -> int:
        """The ID of the server's main process."""
        return int((self.directory / "data/postmaster.pid").read_text().split()[0])

    def start(self) -> None:
        """Start the server, and wait until it accepts connections."""
        options = f"-h 127.0.0.1 -p {self.port} -k {self.directory}"
        self._run_program("pg_ctl", "start", "-w", "-o", options, "-l", "log")

    def stop(self) -> None:
        """Stop the server without a clean shutdown, as a crash would."""
        self._run_program("pg_ctl", "stop", "-w", "-m", "immediate")

    def create_database(self) -> str:
        """Create an empty database, and return its URL."""
        server_url = f"postgresql://tuner:{PASSWORD}@127.0.0.1:{self.port}"
        name = f"db_{uuid.uuid4().hex[:8]}"
        with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server_url}/{name}"

    def _run_program(self, program: str, *arguments: str) -> None:
        bin_directory = find_bin_directory()
        if bin_directory is None:
            raise FileNotFoundError("PostgreSQL is not installed: initdb is not in /usr/lib/postgresql or on PATH.")
        command = [str(bin_directory / program), *arguments, "-D", str(self.directory / "data")]
        subprocess.run(command, check=True, cwd=self.directory, user=self._user, stdout=subprocess.DEVNULL)
