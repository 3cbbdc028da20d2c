"""`karez tunnel` beside Polars and DuckDB, locally and over HTTP: `scripts/bench tunnel lineitem upload`.

The peers turn the same text into Parquet of the same types, and the table's own Parquet files back into text.
They neither sync nor commit what they write.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from bench import data
from bench.harness import KAREZ, Command, Timing, compare, measure, remove, scratch, size_mb


@dataclass(frozen=True)
class Sample:
    file: Callable[[], Path]
    columns: str
    options: list[str]
    polars_options: str
    duckdb_options: str


SAMPLES = {
    "lineitem": Sample(
        data.lineitem_csv,
        "orderkey bigint, partkey int, suppkey int, linenumber int, quantity decimal(15,2), price decimal(15,2), "
        "discount decimal(15,2), tax decimal(15,2), flag string, status string, shipped date, committed date, "
        "received date, instruction string, mode string, remark string",
        ["-cf", "true", "-h", "true"],
        "",
        "header true",
    ),
    "articles": Sample(
        data.articles_tsv,
        "id bigint, user_id bigint, channel_id int, title string, status tinyint, reward decimal(10,2), cover string, "
        "reviewer_id int, review_time datetime, create_time datetime, update_time datetime, content string",
        ["-fd", r"\t", "-ni", r"\N"],
        r", separator='\t', has_header=False, null_values='\\N', quote_char=None",
        r"header false, delim '\t', nullstr '\N', quote ''",
    ),
}
POLARS_TYPES = {"bigint": "Int64", "int": "Int32", "tinyint": "Int8", "datetime": "Datetime"}


def polars(code: str) -> Command:
    return [sys.executable, "-c", f"import polars as pl; {code}"]


def duck(sql: str) -> Command:
    return [sys.executable, "-c", f"import duckdb; duckdb.execute({sql!r})"]


def upload_peers(sample: Sample, out: Path) -> dict[str, Command]:
    columns = [column.split(" ") for column in sample.columns.split(", ")]
    schema = ", ".join(f"'{name}': pl.{POLARS_TYPES.get(kind, kind.capitalize())}" for name, kind in columns)
    skip = ", has_header=False, skip_rows=1" if "-h" in sample.options else ""
    scan = f"pl.scan_csv('{sample.file()}', schema={{{schema}}}{skip}{sample.polars_options})"
    types = ", ".join(f"'{name}': '{kind}'" for name, kind in columns)
    options = re.sub(r"(^|, )(\w+) ", r"\1\2 = ", sample.duckdb_options)
    read = f"read_csv('{sample.file()}', columns = {{{types}}}, {options})"
    return {
        "Polars": polars(f"{scan}.sink_parquet('{out}')"),
        "Polars, snappy": polars(f"{scan}.sink_parquet('{out}', compression='snappy')"),
        "DuckDB": duck(f"COPY (FROM {read}) TO '{out}' (FORMAT parquet)"),
    }


def download_peers(sample: Sample, table: Path, out: Path) -> dict[str, Command]:
    options = r", separator='\t', include_header=False, null_value='\\N'" if sample.polars_options else ""
    return {
        "Polars": polars(f"pl.scan_parquet('{table}/*.parquet').sink_csv('{out}'{options})"),
        "DuckDB": duck(f"COPY (FROM '{table}/*.parquet') TO '{out}' (FORMAT csv, {sample.duckdb_options})"),
    }


@contextmanager
def serve() -> Iterator[tuple[str, Callable[[], float]]]:
    """The server's URL, and its peak memory so far in MB."""
    command = [KAREZ, "--json", "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        status = Path(f"/proc/{process.pid}/status")
        try:
            assert process.stdout
            url = json.loads(process.stdout.readline())["url"]
            yield url, lambda: int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
        finally:
            process.terminate()


def report(title: str, timings: dict[str, Timing]) -> None:
    peer = min(timing.wall for name, timing in timings.items() if not name.startswith("karez"))
    local, remote = timings["karez"].wall, timings["karez, HTTP"].wall
    print(f"{title}: {peer / local:.2f}x the fastest peer; HTTP takes {remote / local:.2f}x the local time")
    print(*(f"  {name:16} {timing}" for name, timing in timings.items()), sep="\n", flush=True)


def run(name: str, job: str, folder: Path, url: str) -> None:
    sample, table, out = SAMPLES[name], folder / "warehouse" / "default.db" / "t", folder / "out"
    source = sample.file()
    if job == "memory":
        (source := folder / "ten").mkdir()
        for copy in range(10):
            (source / str(copy)).symlink_to(sample.file())
    upload: Command = [KAREZ, "tunnel", "upload", source, "t", *sample.options]
    download: Command = [KAREZ, "tunnel", "download", "t", out, *sample.options]

    def reset(contender: str, uploads: bool = True) -> None:
        out.unlink(missing_ok=True)
        if uploads and contender.startswith("karez"):
            remove(table)
            measure([KAREZ, "sql", "-e", f"CREATE TABLE t ({sample.columns})"])
        os.sync()

    def check_parquet(contender: str) -> None:
        files = f"{table}/*.parquet" if contender.startswith("karez") else out
        assert duckdb.execute(f"SELECT count(*) FROM read_parquet('{files}')").fetchall() == [(data.ROWS[name],)]

    def check_text(contender: str) -> None:
        lines = int(subprocess.check_output(["wc", "-l", out]).split()[0])
        assert lines == data.ROWS[name] + ("-h" in sample.options), contender

    if job == "memory":
        for where, extra in [("local", []), ("HTTP", ["-te", url])]:
            reset("karez")
            print(f"{name} x10, {where}: upload {measure([*upload, *extra])}; download {measure([*download, *extra])}")
    elif job == "upload":
        ours = {"karez": upload, "karez, HTTP": [*upload, "-te", url]}
        report(f"upload {name}", compare(upload_peers(sample, out) | ours, reset, check_parquet))
        print(f"  the table holds {size_mb(table):.0f} MB")
    else:
        reset("karez")
        measure(upload)
        contenders = download_peers(sample, table, out) | {"karez": download, "karez, HTTP": [*download, "-te", url]}
        report(f"download {name}", compare(contenders, lambda who: reset(who, False), check_text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", choices=SAMPLES)
    parser.add_argument(
        "job", choices=["upload", "download", "memory"], help="memory: karez alone, on ten times the data"
    )
    arguments = parser.parse_args()
    with scratch() as folder:
        os.environ.update(KAREZ_WAREHOUSE=str(folder / "warehouse"), XDG_DATA_HOME=str(folder))
        os.environ.update(KAREZ_ACCESS_ID="bench", KAREZ_ACCESS_KEY=os.urandom(16).hex())
        with serve() as (url, peak_mb):
            run(arguments.sample, arguments.job, folder, url)
            print(f"the server's peak: {peak_mb():.0f} MB")


if __name__ == "__main__":
    main()
