"""Merges into lineitem: `random` beside the deltalake package, `many` small ones in a row, and `large` for memory."""

import shutil
import statistics
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import polars

from bench import data
from bench.harness import KAREZ, Command, Timing, compare, measure, remove, scratch, server

ROWS = data.ROWS["lineitem"]
SMALL_MERGES, SMALL_ROWS, WINDOW = 500, 100, 16
KEY = "l_orderkey,l_linenumber"
SCAN = "SELECT count(*), sum(l_quantity), max(l_shipdate), sum(length(l_comment)) FROM ods.lineitem"
DELTALAKE_MERGE = """
import sys, time, deltalake, pyarrow.parquet
changes = pyarrow.parquet.read_table(sys.argv[2])
start = time.perf_counter()
same_key = "t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"
merge = deltalake.DeltaTable(sys.argv[1]).merge(changes, same_key, source_alias="s", target_alias="t")
merge.when_matched_update_all().when_not_matched_insert_all().execute()
print(time.perf_counter() - start, file=open(sys.argv[3], "a"))
"""


class Bench:
    def __init__(self, postgres: Any, folder: Path) -> None:
        self.postgres, self.folder, self.url = postgres, folder, postgres.url("bench")
        self.warehouse = folder / "warehouse"
        self.table = self.warehouse / "ods.db" / "lineitem"

    def karez(self, *arguments: str) -> Command:
        return [KAREZ, "--warehouse", self.warehouse, *arguments]

    def merge(self, *source: str) -> Command:
        return self.karez("import", self.url, *source, "--to", "ods.lineitem", "--mode", "merge", "--key", KEY)

    def make_changes(self, rows: int) -> None:
        """Random rows with a quantity that no other row has, in batches of SMALL_ROWS."""
        with closing(self.postgres.connect("bench")) as connection:
            connection.cursor().execute(f"""
                DROP TABLE IF EXISTS merge_changes; SELECT setseed(0.5);
                CREATE TABLE merge_changes AS SELECT *, (row_number() OVER () - 1) / {SMALL_ROWS} AS batch
                  FROM (SELECT * FROM lineitem ORDER BY random() LIMIT {rows}) chosen;
                UPDATE merge_changes SET l_quantity = l_quantity + 100;
                CREATE INDEX ON merge_changes (batch); ANALYZE merge_changes""")

    def check(self, table: Path, rows: int, changed: int) -> None:
        found = polars.scan_delta(str(table)).select(polars.len(), (polars.col("l_quantity") > 100).sum()).collect()
        assert found.row(0) == (rows, changed), found

    def random(self) -> None:
        changed = ROWS // 100
        self.make_changes(changed)
        changes = ("merge_changes", "--exclude-columns", "batch")
        measure(self.karez("import", self.url, *changes, "--to-dir", str(self.folder / "changes")))
        measure(self.karez("import", self.url, "lineitem", "--to", "ods.lineitem"))
        original = self.table.rename(self.folder / "original")
        tables, inner = {"karez": self.table, "deltalake": self.folder / "theirs"}, self.folder / "seconds"

        def reset(name: str) -> None:
            remove(tables[name])
            shutil.copytree(original, tables[name])
            measure(["sync", "--file-system", self.folder])

        contenders: dict[str, Command] = {
            "karez": self.merge(*changes),
            "deltalake": [sys.executable, "-c", DELTALAKE_MERGE, tables["deltalake"], self.folder / "changes", inner],
        }
        timings = compare(contenders, reset, lambda name: self.check(tables[name], ROWS, changed), repeats=5)
        merge_alone = statistics.median(map(float, inner.read_text().split()))
        ours = timings["karez"].wall
        print(f"karez, reading the {changed} changes from PostgreSQL: {timings['karez']}")
        print(f"deltalake, reading them from Parquet: {timings['deltalake']}; {timings['deltalake'].wall / ours:.1f}x")
        print(f"deltalake's merge call alone: {merge_alone:.3f} s; {merge_alone / ours:.1f}x")

    def many(self) -> None:
        """The first and the last merges are medians of WINDOW, which spans the cycle of compactions."""
        self.make_changes(SMALL_MERGES * SMALL_ROWS)
        measure(self.karez("import", self.url, "lineitem", "--to", "ods.lineitem"))
        merges: list[Timing] = []
        scans: list[Timing] = []
        for batch in range(SMALL_MERGES):
            merges.append(
                measure(self.merge("merge_changes", "--exclude-columns", "batch", "--where", f"batch = {batch}"))
            )
            if batch in (0, SMALL_MERGES - 1):
                scans.append(compare({"scan": self.karez("sql", "-e", SCAN)}, repeats=7)["scan"])
        self.check(self.table, ROWS, SMALL_MERGES * SMALL_ROWS)
        first, last = (sorted(window)[WINDOW // 2] for window in (merges[:WINDOW], merges[-WINDOW:]))
        print(f"first merges: {first}; last: {last}; {last.wall / first.wall:.2f}x; slowest: {max(merges)}")
        print(f"scan after the first: {scans[0]}; after the last: {scans[1]}; {scans[1].wall / scans[0].wall:.2f}x")

    def large(self) -> None:
        self.make_changes(ROWS // 100)
        names = [line.split()[0] for line in data.LINEITEM.strip("(").replace(",\n", ", ").split(", ")]
        others = ", ".join(name for name in names[1:] if name.startswith("l_") and not name.endswith(")"))

        def tenfold(table: str) -> tuple[str, str]:
            copies = "generate_series(0, 9) AS copies(n)"
            return "--query", f"SELECT l_orderkey + n * 10000000 AS l_orderkey, {others} FROM {copies}, {table}"

        measure(self.karez("import", self.url, *tenfold("lineitem"), "--to", "ods.lineitem"))
        print(f"1% of {ROWS * 10} rows: {measure(self.merge(*tenfold('merge_changes')))}", flush=True)
        self.check(self.table, ROWS * 10, ROWS // 100 * 10)
        print(f"all {ROWS * 10} rows: {measure(self.merge(*tenfold('lineitem')))}")
        self.check(self.table, ROWS * 10, 0)


def main() -> None:
    with server("postgres") as postgres:
        data.load(postgres)
        for job in sys.argv[1:] or ["random", "many", "large"]:
            with scratch() as folder:
                {"random": Bench.random, "many": Bench.many, "large": Bench.large}[job](Bench(postgres, folder))


if __name__ == "__main__":
    main()
