"""Warehouse SQL on TPC-H at scale 1: python -m bench.sql [queries] [spark] [partitions] [spill]

Every engine reads the Parquet files of karez's own tables. karez is timed as a whole process; the others, which
start Python first, from their first statement to their last row.
"""

import json
import math
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from statistics import median
from typing import Any

import duckdb

from bench.harness import DATA, KAREZ, compare, measure, remove, scratch, size_mb

TABLES = ["lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region"]
WAREHOUSE = DATA / "tpch-warehouse"
LINEITEM_ROWS = 6_001_215
TYPES = {"VARCHAR": "string", "INTEGER": "int"}
Engine = Callable[[str], Any]


def karez(warehouse: Path, sql: str, *options: str) -> list[str]:
    return [KAREZ, "--warehouse", str(warehouse), "sql", *options, "-e", sql]


def results(command: list[str]) -> list[Any]:
    lines = subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return [json.loads(line)["rows"] for line in lines]


def folder(table: str) -> Path:
    return WAREHOUSE / "default.db" / table


def columns(source: str, but: str = "") -> str:
    described = duckdb.sql(f"DESCRIBE FROM '{source}'").fetchall()
    return ", ".join(f"{name} {TYPES.get(kind, kind)}" for name, kind, *_ in described if name != but)


def load() -> None:
    if folder(TABLES[-1]).exists():
        return
    remove(WAREHOUSE)
    with scratch() as raw:
        subprocess.run([Path(sys.executable).with_name("tpchgen-cli"), "parquet", "-s", "1", "-o", raw], check=True)
        for table in TABLES:
            source = f"{raw}/{table}.parquet"
            measure(
                karez(
                    WAREHOUSE,
                    f"CREATE TABLE {table} ({columns(source)}); LOAD DATA LOCAL INPATH '{source}' INTO TABLE {table}",
                )
            )


def queries() -> list[str]:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(
            f"LOAD '{files('duckdb_extension_tpch')}/extensions/v{duckdb.__version__}/tpch.duckdb_extension'"
        )
        return [query.strip().rstrip(";") for (query,) in connection.sql("SELECT query FROM tpch_queries()").fetchall()]


def start_duckdb() -> Engine:
    connection = duckdb.connect()
    for table in TABLES:
        connection.execute(f"CREATE VIEW {table} AS FROM '{folder(table)}/*.parquet'")
    return lambda sql: connection.execute(sql).fetchall()


def start_datafusion() -> Engine:
    import datafusion

    context = datafusion.SessionContext()
    for table in TABLES:
        context.register_parquet(table, f"{folder(table)}/*.parquet")
    return lambda sql: context.sql(sql).collect()


def start_spark() -> Engine:
    from pyspark.sql import SparkSession

    local = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    builder: Any = SparkSession.builder
    session = builder.master("local[*]").config(map=local | {"spark.driver.memory": "4g"}).getOrCreate()
    for table in TABLES:
        session.read.parquet(*map(str, folder(table).glob("*.parquet"))).createOrReplaceTempView(table)
    return lambda sql: session.sql(sql).collect()


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def is_same(ours: object, theirs: Any) -> bool:
    if isinstance(ours, float):
        return math.isclose(ours, float(theirs), abs_tol=1e-6)
    return str(ours) == str(theirs)


def run_queries() -> None:
    texts = queries()
    script = karez(WAREHOUSE, ";\n".join(texts), "--output", "csv")
    for number, (ours, theirs) in enumerate(zip(results(script), map(start_duckdb(), texts), strict=True), 1):
        pairs = [pair for rows in zip(ours, theirs, strict=True) for pair in zip(*rows, strict=True)]
        assert all(is_same(*pair) for pair in pairs), f"query {number} differs from DuckDB"
    runs: dict[str, list[float]] = {"karez": [], "DataFusion": [], "DuckDB": []}
    for _ in range(5):
        runs["karez"].append(measure(script).wall)
        for name, run in {"DataFusion": start_datafusion(), "DuckDB": start_duckdb()}.items():
            runs[name].append(sum(seconds(run, text) for text in texts))
    for name, times in runs.items():
        print(
            f"22 queries, {name}: {median(times):.2f} s ({median(times) / median(runs['DataFusion']):.2f}x DataFusion)"
        )


def run_spark() -> None:
    run = start_spark()
    print(f"22 queries, Spark, once: {sum(seconds(run, text) for text in queries()):.1f} s")


def run_partitions() -> None:
    source = f"{folder('lineitem')}/*.parquet"
    declared = columns(source, but="l_shipdate")

    def report(name: str, time: object, path: Path) -> None:
        made = list(path.rglob("*.parquet"))
        assert len({file.parent for file in made}) == 2526
        print(f"2,526 partitions, {name}: {time}, {len(made)} files, {size_mb(path):.0f} MB", flush=True)

    create = f"DROP TABLE IF EXISTS daily; CREATE TABLE daily ({declared}) PARTITIONED BY (l_shipdate date)"
    measure(karez(WAREHOUSE, create))
    insert = "INSERT INTO daily PARTITION (l_shipdate) SELECT * EXCEPT (l_shipdate), l_shipdate FROM lineitem"
    report("karez", measure(karez(WAREHOUSE, insert)), folder("daily"))
    counted = "SELECT count(l_comment) FROM daily WHERE l_tax >= 0; DROP TABLE daily"
    assert results(karez(WAREHOUSE, counted)) == [[[LINEITEM_ROWS]]]
    # By default DuckDB keeps 100 files open, and so writes many for each partition.
    for name, setting in {"DuckDB, tuned": "SET partitioned_write_max_open_files = 3000;", "DuckDB": ""}.items():
        with scratch() as out:
            copy = f"{setting} COPY (FROM '{source}') TO '{out}/daily' (FORMAT parquet, PARTITION_BY l_shipdate)"
            report(name, f"{seconds(duckdb.connect().execute, copy):.2f} s", out)


def run_spill() -> None:
    """lineitem takes about 1,100 MB in memory; the join holds all of it on each side."""
    keys = "a.l_orderkey = b.l_orderkey AND a.l_linenumber = b.l_linenumber"
    names = [column.split()[0] for column in columns(f"{folder('lineitem')}/*.parquet").split(", ")]
    same = " AND ".join(f"a.{name} >= b.{name}" for name in names)
    statements = {
        "sort": "CREATE TABLE spilled AS SELECT * FROM lineitem ORDER BY l_comment, l_orderkey",
        "join": f"CREATE TABLE spilled AS SELECT a.l_orderkey FROM lineitem a JOIN lineitem b ON {keys} AND {same}",
    }

    def check(name: str) -> None:
        assert results(karez(WAREHOUSE, "SELECT count(*) FROM spilled; DROP TABLE spilled")) == [[[LINEITEM_ROWS]]], (
            name
        )

    measure(karez(WAREHOUSE, "DROP TABLE IF EXISTS spilled"))
    commands = {name: karez(WAREHOUSE, sql, "--memory-limit", "256MB") for name, sql in statements.items()}
    for name, timing in compare(commands, after=check, repeats=1).items():
        print(f"{name} within 256 MB: {timing}")


if __name__ == "__main__":
    parts = {"queries": run_queries, "spark": run_spark, "partitions": run_partitions, "spill": run_spill}
    load()
    for part in sys.argv[1:] or parts:
        parts[part]()
