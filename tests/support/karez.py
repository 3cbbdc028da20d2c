"""The binary under test, and outside readers for what it writes."""

import json
import os
import subprocess
from importlib.resources import files
from pathlib import Path

import duckdb
import polars

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("KAREZ_BIN", ROOT / "target" / "release" / "karez"))


class Karez:
    """Runs karez in a scratch folder, with a warehouse and a home of its own."""

    def __init__(self, folder):
        self.folder, self.warehouse, self.binary = folder, folder / "warehouse", BINARY
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), "KAREZ_WAREHOUSE": str(self.warehouse)}
        self.started = []

    def start(self, *arguments, env=None, **options):
        """A running process; it is killed when the test ends. A variable set to None is removed."""
        environment = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.folder, "text": True, **pipes, **options}
        process = subprocess.Popen([self.binary, *map(str, arguments)], env=environment, **options)
        self.started.append(process)
        return process

    def run(self, *arguments, input=None, timeout=180, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(input, timeout)
        assert "panicked at" not in str(stderr), stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def __call__(self, *arguments, **options):
        """Must succeed."""
        result = self.run(*arguments, **options)
        assert result.returncode == 0, f"karez {arguments} failed:\n{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self("--json", *arguments, **options).stdout)

    def fails(self, *arguments, **options):
        """Must fail; returns stderr."""
        result = self.run(*arguments, **options)
        assert result.returncode != 0, f"karez {arguments} succeeded:\n{result.stdout}{result.stderr}"
        return result.stderr

    def path(self, table):
        database, name = table.split(".")
        return self.warehouse / f"{database}.db" / name

    def polars(self, table):
        return polars.read_delta(str(self.path(table)))

    def duckdb(self, table, select="SELECT * FROM t"):
        """The rows of a query in which `t` is the managed table."""
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            extension = files("duckdb_extension_delta") / "extensions" / f"v{duckdb.__version__}"
            connection.execute(f"LOAD '{extension}/delta.duckdb_extension'; SET TimeZone = 'UTC'")
            connection.execute(f"CREATE VIEW t AS FROM delta_scan('{self.path(table)}')")
            return connection.execute(select).fetchall()

    def rows(self, table):
        """All rows of a managed table as DuckDB reads them, sorted."""
        return self.duckdb(table, "SELECT * FROM t ORDER BY ALL")

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
