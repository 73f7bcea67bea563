"""A real PostgreSQL server, which listens only on a socket in a folder of its own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy

PASSWORD = "s3cret-Phrase"


@contextmanager
def postgresql():
    """Gives its URL."""
    found = [*filter(None, [shutil.which("initdb")]), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not found and os.environ.get("MEDAGENTRX_TEST_SANDBOX") != "required":
        pytest.skip("PostgreSQL is not installed.")
    user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short

        def call(program, *arguments):
            command = [Path(found[0]).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)
        call("initdb", "-U", "reader", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-E", "UTF8")
        call("pg_ctl", "start", "-l", "log", "-o", f"-k {folder} -c listen_addresses='' -c fsync=off")
        try:
            yield f"postgresql://reader:{PASSWORD}@/postgres?host={folder}"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def writing(url):
    """A connection of the database's owner, which commits."""
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        yield connection
