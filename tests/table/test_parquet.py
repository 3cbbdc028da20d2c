"""The Parquet encoder, judged by three readers that share no code with it or each other."""

import datetime
import decimal
import random

import duckdb
import polars
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

ROWS = 30_000
DAY = datetime.date(2027, 1, 1)


def decimals(precision, scale):
    largest = 10**precision - 1
    exact = decimal.Context(prec=40)
    return lambda r, n: decimal.Decimal(r.choice([largest, -largest, r.randint(-largest, largest)])).scaleb(
        -scale, exact
    )


def integers(bits):
    return lambda r, n: r.randrange(-(2 ** (bits - 1)), 2 ** (bits - 1))


# name: (SQL type, Arrow type, value of row n)
COLUMNS = {
    "flag": ("boolean", pa.bool_(), lambda r, n: r.random() < 0.3),
    "tiny": ("tinyint", pa.int8(), integers(8)),
    "small": ("smallint", pa.int16(), integers(16)),
    "any_int": ("int", pa.int32(), integers(32)),
    "any_long": ("bigint", pa.int64(), integers(64)),
    **{f"bits_{bits}": ("bigint", pa.int64(), integers(bits)) for bits in (17, 31, 33, 47, 54)},
    "widths": ("int", pa.int32(), lambda r, n: r.getrandbits(n // 128 % 30)),
    "falling": ("bigint", pa.int64(), lambda r, n: 2**63 - 1 - n * 7),
    "constant": ("int", pa.int32(), lambda r, n: -1),
    "few_then_many": ("bigint", pa.int64(), lambda r, n: n % 3 if n < ROWS // 2 else r.getrandbits(40)),
    "late_start": ("int", pa.int32(), lambda r, n: None if n < ROWS // 2 else n % 5),
    "nothing": ("string", pa.string(), lambda r, n: None),
    "single": ("float", pa.float32(), lambda r, n: r.choice([float("inf"), 0.5, float(n)])),
    "real": ("double", pa.float64(), lambda r, n: r.gauss()),
    **{
        f"decimal_{p}": (f"decimal({p},{s})", pa.decimal128(p, s), decimals(p, s))
        for p, s in [(1, 0), (9, 2), (18, 4), (19, 0), (38, 9)]
    },
    "day": ("date", pa.date32(), lambda r, n: DAY + datetime.timedelta(days=r.randint(-700_000, 2_000_000))),
    "alike": (
        "string",
        pa.string(),
        lambda r, n: "x" * r.choice([0, 1, 15, 16, 17, 32, 33]) + r.choice(["", "\0", "y"]),
    ),
    "words_then_text": ("string", pa.string(), lambda r, n: "仓库"[: n % 3] if n < ROWS // 2 else r.randbytes(9).hex()),
    "long_text": ("string", pa.string(), lambda r, n: r.randbytes(100).hex()),
    "bytes": ("binary", pa.binary(), lambda r, n: r.randbytes(n % 5)),
    "items": ("array<int>", pa.list_(pa.int32()), lambda r, n: [n, None][: n % 3]),
    "last": ("int", pa.int32(), lambda r, n: n % 1000),
}


def copy_through_karez(karez, rows, null_share, storage):
    r = random.Random(rows)
    columns = {"id": pa.array(range(rows), pa.int64())}
    for name, (_, kind, value) in COLUMNS.items():
        columns[name] = pa.array([None if r.random() < null_share else value(r, n) for n in range(rows)], kind)
    source = pa.table(columns)
    (karez.folder / "in").mkdir()
    pq.write_table(source, karez.folder / "in" / "a.parquet")
    declared = "id bigint, " + ", ".join(f"`{name}` {sql}" for name, (sql, *_) in COLUMNS.items())
    script = f"""CREATE EXTERNAL TABLE source ({declared}) STORED AS PARQUET LOCATION '{karez.folder}/in';
        CREATE TABLE copy ({declared}) {storage}; INSERT INTO copy SELECT * FROM source"""
    karez("sql", "-e", script)
    return source, sorted(karez.path("default.copy").glob("*.parquet"))


@pytest.mark.parametrize(
    "rows, null_share, storage",
    [(ROWS, 0, ""), (ROWS - 1, 0.2, ""), (ROWS + 1, 0.01, "STORED AS PARQUET"), (1, 0, ""), (129, 0.5, "")],
)
def test_every_encoding_reads_back(karez, rows, null_share, storage):
    source, files = copy_through_karez(karez, rows, null_share, storage)
    readers = {
        "pyarrow": pq.read_table(files),
        "polars": polars.read_parquet(files).to_arrow(),
        "duckdb": duckdb.read_parquet(list(map(str, files))).to_arrow_table(),
    }
    for reader, table in readers.items():
        table = table.sort_by("id")
        for field in source.schema:
            assert table[field.name].cast(field.type).equals(source[field.name]), (reader, field.name)

    for file in map(pq.ParquetFile, files):
        for number in range(file.num_row_groups):
            values, group = file.read_row_group(number), file.metadata.row_group(number)
            for chunk in map(group.column, range(group.num_columns)):
                if (name := chunk.path_in_schema) in COLUMNS:
                    assert chunk.statistics.null_count == values[name].null_count
                    if chunk.statistics.has_min_max:
                        bounds = {"min": chunk.statistics.min, "max": chunk.statistics.max}
                        assert bounds == pc.min_max(values[name]).as_py(), name


def test_files_are_smaller_than_duckdbs(karez, sqlite):
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, state TEXT, amount INTEGER, note TEXT)")
    r = random.Random(1)
    words = [r.randbytes(4).hex() for _ in range(300)]
    sqlite.insert(
        "t", ((n, r.choice(words[:5]), r.randrange(10**5), " ".join(r.choices(words, k=5))) for n in range(ROWS))
    )
    karez("import", sqlite.url, "t", "--to", "ods.t")
    files = list(karez.path("ods.t").glob("*.parquet"))
    duckdb.read_parquet(list(map(str, files))).write_parquet(str(karez.folder / "theirs.parquet"))
    assert sum(file.stat().st_size for file in files) < (karez.folder / "theirs.parquet").stat().st_size
