"""`sqoop` on karez beside `karez import`, the server's own cost and Apache Sqoop, on MySQL without TLS.

scripts/bench sqoop [--jobs parquet text export apache] [--tables lineitem articles]
"""

import argparse
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb

from bench import data, mysql_floor
from bench.harness import KAREZ, Command, Timing, compare, measure, remove, scratch, server
from support.karez import ROOT
from support.servers import PASSWORD, USER

APACHE_SQOOP = ROOT / "tests" / "support" / "apache_sqoop" / "sqoop"
KEYS = {"lineitem": "l_orderkey", "articles": "id"}
CORES = str(os.cpu_count())
# What MySQL's LOAD DATA reads by default, so that the same files serve the export's floor.
TEXT = [
    "--fields-terminated-by",
    "\\t",
    "--null-string",
    "\\\\N",
    "--null-non-string",
    "\\\\N",
    "--hive-drop-import-delims",
]
EXPORTED_KEYS = 500_000


class Bench:
    def __init__(self, database: Any, table: str, folder: Path, repeats: int) -> None:
        self.database, self.table, self.folder, self.repeats = database, table, folder, repeats
        self.url = database.url("bench")
        self.floor = [sys.executable, mysql_floor.__file__]

    def flags(self, tool: str, table: str) -> list[str]:
        url = f"jdbc:mysql://127.0.0.1:{self.database.port}/bench?useSSL=false&tinyInt1isBit=false&allowPublicKeyRetrieval=true"
        return [tool, "--connect", url, "--username", USER, "--password", PASSWORD, "--table", table]

    def sqoop(self, *flags: str | Path) -> Command:
        return [KAREZ, "--warehouse", self.folder / "warehouse", "sqoop", *flags]

    def importing(self, name: str, *flags: str) -> list[str]:
        return [*self.flags("import", self.table), "-m", CORES, "--target-dir", str(self.folder / name), *flags]

    def race(self, title: str, contenders: dict[str, Command]) -> None:
        def check(name: str) -> None:
            parts = list((self.folder / name).glob("part-*"))
            if title == "parquet":
                [(rows,)] = duckdb.sql(f"SELECT count(*) FROM '{self.folder / name}/*.parquet'").fetchall()
            else:
                rows = sum(path.read_bytes().count(b"\n") for path in parts)
            if name != "drain" and rows != data.ROWS[self.table]:
                raise RuntimeError(f"{name} wrote {rows} rows")

        self.show(title, compare(contenders, lambda name: remove(self.folder / name), check, self.repeats))

    def show(self, title: str, timings: dict[str, Timing]) -> None:
        print(f"{self.table}, {title}")
        for name, timing in timings.items():
            print(f"  {name:14} {timing}, {timing.wall / next(iter(timings.values())).wall:.2f}x", flush=True)

    def parquet(self) -> None:
        native: Command = [
            KAREZ,
            "import",
            f"{self.url}?sslmode=disable",
            self.table,
            "--warehouse",
            self.folder / "warehouse",
        ]
        contenders: dict[str, Command] = {
            "karez": [*native, "--to-dir", self.folder / "karez", "--format", "parquet"],
            "sqoop": self.sqoop(*self.importing("sqoop", "--as-parquetfile")),
            "sqoop-zstd": self.sqoop(*self.importing("sqoop-zstd", "--as-parquetfile", "--compression-codec=zstd")),
        }
        self.race("parquet", contenders)

    def text(self) -> None:
        drain = [*self.floor, "drain", self.url, self.table, KEYS[self.table], CORES]
        self.race("text", {"drain": drain, "sqoop": self.sqoop(*self.importing("sqoop", *TEXT))})

    def apache(self) -> None:
        ours, theirs = self.sqoop(*self.importing("sqoop", *TEXT)), [APACHE_SQOOP, *self.importing("apache", *TEXT)]
        self.race("text", {"sqoop": ours, "apache": theirs})

    def export(self) -> None:
        rows = f"{KEYS[self.table]} <= {EXPORTED_KEYS}"
        measure(self.sqoop(*self.importing("files", *TEXT, "--where", rows, "--delete-target-dir")))
        files = sorted((self.folder / "files").glob("part-*"))
        expected = sum(path.read_bytes().count(b"\n") for path in files)
        contenders: dict[str, Command] = {
            "LOAD DATA": [*self.floor, "load", self.url, "sqoop_export", *files],
            "sqoop": self.sqoop(*self.flags("export", "sqoop_export"), "--export-dir", self.folder / "files"),
        }
        with closing(self.database.connect("bench")) as connection, closing(connection.cursor()) as cursor:

            def reset(name: str) -> None:
                cursor.execute("DROP TABLE IF EXISTS sqoop_export")
                cursor.execute(f"CREATE TABLE sqoop_export LIKE {self.table}")

            def check(name: str) -> None:
                cursor.execute("SELECT count(*) FROM sqoop_export")
                if cursor.fetchone()[0] != expected:
                    raise RuntimeError(f"{name} loaded another count than {expected}")

            self.show(f"export of {expected} rows", compare(contenders, reset, check, self.repeats))
            cursor.execute("DROP TABLE sqoop_export")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--jobs", nargs="+", default=["parquet", "text", "export", "apache"])
    parser.add_argument("--tables", nargs="+", default=list(KEYS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with server("mysql") as database:
        data.load(database)
        for table in options.tables:
            for job in options.jobs:
                with scratch() as folder:
                    getattr(Bench(database, table, folder, options.repeats), job)()


if __name__ == "__main__":
    main()
