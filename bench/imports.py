"""`karez import` beside ConnectorX and DuckDB, without TLS on either side. Every output is checked.

scripts/bench imports [--servers mysql mariadb postgres] [--jobs lineitem articles wide small many memory]
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb

from bench import data, peers
from bench.harness import KAREZ, Command, compare, measure, remove, scratch, server, size_mb

# The tables, the column that peers divide by, and a column whose sum is checked.
JOBS = {
    "lineitem": (["lineitem"], "l_orderkey", "l_extendedprice"),
    "articles": (["articles"], "id", "reward"),
    "wide": (["wide"], "id", "c2"),
    "small": (["small_000"], "-", "reward"),
    "many": ([f"small_{n:03}" for n in range(data.SMALL_TABLES)], "-", "reward"),
}


def karez(command: str, url: str, folder: Path, *arguments: str) -> Command:
    return [KAREZ, command, f"{url}?sslmode=disable", *arguments, "--warehouse", folder]


def totals(database: Any, tables: list[str], column: str) -> tuple[int, Any]:
    with closing(database.connect("bench")) as connection, closing(connection.cursor()) as cursor:
        rows = " UNION ALL ".join(f"SELECT {column} FROM {table}" for table in tables)
        cursor.execute(f"SELECT count(*), sum({column}) FROM ({rows}) AS everything")
        count, total = cursor.fetchone()
    return count, total


def race(database: Any, job: str, folder: Path, rivals: list[str], repeats: int) -> None:
    (tables, key, column), url = JOBS[job], database.url("bench")
    ours = [*tables, "--to", "ods.{table}"]
    contenders = {"karez": karez("import", url, folder / "karez", *ours)}
    if key != "-":
        contenders["karez, 1 connection"] = karez(
            "import", url, folder / "karez, 1 connection", *ours, "--parallel", "1"
        )
    for peer in rivals:
        contenders[peer] = [sys.executable, peers.__file__, peer, url, folder / peer, key, *tables]
    expected, sizes = totals(database, tables, column), {}

    def reset(name: str) -> None:
        remove(folder / name)
        (folder / name).mkdir()

    def check(name: str) -> None:
        found = duckdb.sql(f"SELECT count(*), sum({column}) FROM '{folder / name}/**/*.parquet'").fetchall()
        if found != [expected]:
            raise RuntimeError(f"{name} wrote {found}, not {expected}")
        sizes[name] = size_mb(folder / name)

    timings = compare(contenders, reset, check, repeats)
    print(f"{database.kind}, {job}")
    for name, timing in timings.items():
        print(
            f"  {name:20} {timing}, files {sizes[name]:.2f} MB, {timing.wall / timings['karez'].wall:.2f}x", flush=True
        )
    if key != "-":
        commands = {"verify": karez("verify", url, folder / "karez", *ours)}
        print(f"  {'karez verify':20} {compare(commands, repeats=repeats)['verify']}", flush=True)


def memory(database: Any, folder: Path) -> None:
    tenfold = " UNION ALL ".join(["SELECT * FROM lineitem"] * 10)
    jobs = {
        "ten times lineitem": ("import", "--query", tenfold, "--to", "ods.tenfold"),
        "verifying that": ("verify", "--query", tenfold, "--to", "ods.tenfold"),
        "lineitem, 2,000 partitions": ("import", "lineitem", "--partition-by", "p=l_partkey % 2000", "--to", "ods.a"),
        "articles, 2,000 partitions": ("import", "articles", "--partition-by", "p=id * 7919 % 2000", "--to", "ods.b"),
    }
    print(f"{database.kind}, memory")
    for name, (command, *arguments) in jobs.items():
        print(
            f"  {name:28} {measure(karez(command, database.url('bench'), folder / 'memory', *arguments))}", flush=True
        )
    remove(folder / "memory")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--servers", nargs="+", default=["mysql", "mariadb", "postgres"])
    parser.add_argument("--jobs", nargs="+", default=[*JOBS, "memory"])
    parser.add_argument("--peers", nargs="*", default=list(peers.PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for kind in options.servers:
        with server(kind) as database, scratch() as folder:
            data.load(database)
            for job in options.jobs:
                if job == "memory":
                    memory(database, folder)
                else:
                    race(database, job, folder, options.peers, options.repeats)


if __name__ == "__main__":
    main()
