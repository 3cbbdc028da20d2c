"""Copies tables to Parquet with one peer, at the best settings found for it: `peers.py PEER URL FOLDER KEY TABLE...`.

Each peer imports its own libraries, so that it pays for no other's start-up. KEY is the column to divide the work by,
or `-` for tables too small to divide, which then go side by side.
"""

import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

PARTS = os.cpu_count() or 1


def in_parallel(work: Callable[[Any], object], parts: Iterable[Any]) -> None:
    with ThreadPoolExecutor(PARTS) as pool:
        list(pool.map(work, parts))


def write_batches(reader: Any, path: str) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(path, reader.schema, compression="snappy") as writer:
        for batch in reader:
            writer.write_batch(batch)


def connectorx_read(url: str, table: str, key: str, **options: Any) -> Any:
    import connectorx

    split: dict[str, Any] = {} if key == "-" else {"partition_on": key, "partition_num": PARTS}
    return connectorx.read_sql(url, f"SELECT * FROM {table}", **split, **options)


def connectorx(url: str, folder: str, key: str, tables: list[str]) -> None:
    def copy(table: str) -> None:
        rows = connectorx_read(url, table, key, return_type="arrow")
        step = rows.num_rows // (1 if key == "-" else PARTS) + 1
        starts = range(0, rows.num_rows, step)
        in_parallel(
            lambda at: write_batches(rows.slice(at, step).to_reader(), f"{folder}/{table}-{at}.parquet"), starts
        )

    in_parallel(copy, tables)


def connectorx_stream(url: str, folder: str, key: str, tables: list[str]) -> None:
    def copy(table: str) -> None:
        write_batches(
            connectorx_read(url, table, key, return_type="arrow_stream", batch_size=65_536), f"{folder}/{table}.parquet"
        )

    in_parallel(copy, tables)


def duckdb(url: str, folder: str, key: str, tables: list[str]) -> None:
    import duckdb

    kind = "mysql" if url.startswith("mysql") else "postgres"
    extension = files(f"duckdb_extension_{kind}_scanner") / "extensions" / f"v{duckdb.__version__}"
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "preserve_insertion_order": False})
    connection.execute(f"SET enable_progress_bar = false; LOAD '{extension}/{kind}_scanner.duckdb_extension'")
    connection.execute(
        f"ATTACH '{url}?{'ssl-mode=disabled' if kind == 'mysql' else 'sslmode=disable'}' AS db (TYPE {kind})"
    )
    table = tables[0]
    if key == "-":
        copies = [f"COPY (FROM db.{table}) TO '{folder}/{table}.parquet'" for table in tables]
    elif kind == "postgres":  # This scanner divides the work by itself.
        copies = [f"COPY (FROM db.{table}) TO '{folder}/{table}' (FORMAT parquet, PER_THREAD_OUTPUT)"]
    else:
        bounds = f"FROM mysql_query('db', 'SELECT min({key}) AS low, max({key}) AS high FROM {table}')"
        [(low, high)] = connection.execute(bounds).fetchall()
        step = (high - low) // PARTS + 1
        queries = {
            at: f"SELECT * FROM {table} WHERE {key} >= {at} AND {key} < {at + step}"
            for at in range(low, high + 1, step)
        }
        copies = [
            f"COPY (FROM mysql_query('db', '{query}')) TO '{folder}/{at}.parquet'" for at, query in queries.items()
        ]
    in_parallel(lambda copy: connection.cursor().execute(copy), copies)


PEERS = {"connectorx": connectorx, "connectorx-stream": connectorx_stream, "duckdb": duckdb}

if __name__ == "__main__":
    PEERS[sys.argv[1]](sys.argv[2], sys.argv[3], sys.argv[4], sys.argv[5:])
