"""Exports `articles` into an empty table, beside the server's own bulk load from a file and DuckDB.

Arguments: the servers (default mariadb and postgres), `--no-duckdb`, `--once`, and `--memory` for ten times the rows.
"""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from bench import data, harness
from bench.harness import KAREZ, Command
from support import servers

DUCKDB = """
import sys, duckdb
from importlib.resources import files
kind, login, folder = sys.argv[1:]
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
extensions = files(f"duckdb_extension_{kind}_scanner") / "extensions" / f"v{duckdb.__version__}"
connection.execute(f"LOAD '{extensions}/{kind}_scanner.duckdb_extension'; ATTACH '{login}' AS db (TYPE {kind})")
connection.execute(f"INSERT INTO db.exported FROM read_parquet('{folder}/*.parquet')")
"""


def bulk_load(server: Any) -> Command:
    path = data.articles_tsv()
    if server.is_postgres:
        return ["psql", server.url("bench"), "-c", f"\\copy exported FROM '{path}'"]
    login = f"--no-defaults -h127.0.0.1 -P{server.port} -u{servers.USER} -p{servers.PASSWORD} --ssl --local-infile"
    load = f"LOAD DATA LOCAL INFILE '{path}' INTO TABLE exported CHARACTER SET utf8mb4"
    return ["mariadb", *login.split(), "bench", "-e", load]


def duckdb(server: Any, table: Path) -> Command:
    kind, name = ("postgres", "dbname") if server.is_postgres else ("mysql", "database")
    login = f"host=127.0.0.1 port={server.port} user={servers.USER} password={servers.PASSWORD} {name}=bench"
    return [sys.executable, "-c", DUCKDB, kind, login, table]


def run(server: Any, folder: Path, options: set[str]) -> None:
    data.load(server)
    karez: Command = [KAREZ, "--warehouse", folder]
    harness.measure([*karez, "import", server.url("bench"), "articles", "--to", "b.articles"])
    export: Command = [*karez, "export", "b.articles", server.url("bench"), "--to", "exported"]
    contenders = {"karez": export, "bulk load": bulk_load(server)}
    if "--no-duckdb" not in options:
        contenders["DuckDB"] = duckdb(server, folder / "b.db" / "articles")
    with closing(server.connect("bench")) as connection:
        cursor = connection.cursor()

        def reset(_name: str) -> None:
            cursor.execute("DROP TABLE IF EXISTS exported")
            cursor.execute(f"CREATE TABLE exported {data.articles_columns(server.is_postgres)}")
            cursor.execute("CHECKPOINT" if server.is_postgres else "DO 0")

        def check(name: str) -> None:
            cursor.execute("SELECT count(*) FROM exported")
            assert cursor.fetchone()[0] == data.ROWS["articles"], name

        timings = harness.compare(contenders, reset, check, repeats=1 if "--once" in options else 3)
        for name, timing in timings.items():
            print(f"{server.kind} {name}: {timing} ({timing.wall / timings['karez'].wall:.2f}x karez)", flush=True)
        if "--memory" in options:
            cursor.execute("DROP TABLE exported")
            for _ in range(9):
                harness.measure(
                    [*karez, "import", server.url("bench"), "articles", "--to", "b.articles", "--mode=append"]
                )
            cursor.execute(
                f"CREATE TABLE exported {data.articles_columns(server.is_postgres).replace(' PRIMARY KEY', '')}"
            )
            print(f"{server.kind} karez, ten times the rows: {harness.measure(export)}")
        cursor.execute("DROP TABLE exported")


if __name__ == "__main__":
    for kind in [name for name in sys.argv[1:] if not name.startswith("-")] or ["mariadb", "postgres"]:
        with harness.server(kind) as started, harness.scratch() as scratch:
            run(started, scratch, set(sys.argv[1:]))
