"""Unmodified pyodps against the service."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas
import pyarrow
import pytest
from odps import ODPS, errors
from odps.config import option_context
from odps.tunnel import TableTunnel

from support.serve import ACCESS

MOMENT = datetime(2027, 1, 13, 8, 30, 0, 123000)
FINE = pandas.Timestamp("2027-01-13 08:30:00.123456")
VALUES = {
    "boolean": True,
    "tinyint": -128,
    "smallint": 32767,
    "int": -(2**31),
    "bigint": 2**63 - 1,
    "float": 1.5,
    "double": 5e-324,
    "decimal": Decimal("12345678901234567890.123456789012345678"),
    "decimal(10,2)": Decimal("-0.05"),
    "decimal(20,0)": Decimal(2**64 - 1),
    "string": "数据,\n🦀",
    "varchar(5)": "",
    "char(2)": "ab",
    "binary": b"\0\xff",
    "date": date(1899, 12, 31),
    "datetime": MOMENT,
    "timestamp": FINE,
    "timestamp_ntz": FINE,
    "array<string>": ["a", None],
    "map<string,array<bigint>>": {"k": [1, None], "none": None},
    "struct<a:int,b:decimal(3,1)>": (1, Decimal("2.5")),
}
COLUMNS = ", ".join(f"c{n} {kind}" for n, kind in enumerate(VALUES))
RECORDS = [list(VALUES.values()), [None] * len(VALUES)]


def values(reader):
    return [list(record.values) for record in reader]


def plain(table):
    """The rows of an Arrow table, with maps and structs as records hold them."""
    return [
        [*row[:-2], row[-2] and dict(row[-2]), row[-1] and tuple(row[-1].values())]
        for row in zip(*table.to_pydict().values(), strict=True)
    ]


def test_every_type_as_records_and_as_arrow_from_tables_and_from_sql(odps, karez):
    table = odps.create_table("t", COLUMNS)
    odps.write_table("t", RECORDS)
    assert karez.duckdb("shop.t", "SELECT c15, c16, c17 FROM t WHERE c0") == [
        (MOMENT.replace(hour=22), datetime(2027, 1, 13, 14, 30, 0, 123456, UTC), FINE.to_pydatetime())
    ]
    with table.open_reader() as reader:
        assert values(reader) == RECORDS
    with table.open_reader(arrow=True) as reader:
        arrow = reader.read_all()
    assert plain(arrow) == RECORDS
    with odps.create_table("copy", COLUMNS).open_writer(arrow=True) as writer:
        writer.write(arrow)
    assert karez.rows("shop.copy") == karez.rows("shop.t")
    instance = odps.execute_sql("select * from copy order by c0 desc")
    with instance.open_reader(tunnel=True) as reader:
        assert values(reader) == RECORDS
    with instance.open_reader(tunnel=True, arrow=True) as reader:
        assert plain(reader.read_all()) == RECORDS
    assert values(table.head(2, use_legacy=False)) == RECORDS


def test_json_and_the_last_day(odps):
    table = odps.create_table("t", "j json, until datetime")
    rows = [[{"a": [1, "é"]}, datetime(9999, 12, 31, 1)]]
    odps.write_table("t", rows)
    assert values(table.open_reader()) == rows


def test_tables_and_partitions_are_made_listed_and_dropped(odps):
    table = odps.create_table(
        "t", ("id bigint comment 'a<b', name string", "ds string, area string"), lifecycle=7, comment="注释"
    )
    odd = "ds=1,area=a+b&c%41"
    table.create_partition("ds=2,area=empty", if_not_exists=True)
    odps.write_table("t", [[1, "a"]], partition=odd, create_partition=True)
    odps.write_table("t", pandas.DataFrame({"id": [2], "name": ["b"]}), partition=odd)
    table.reload()
    assert (table.comment, table.lifecycle, table.table_schema["id"].comment) == ("注释", 7, "a<b")
    assert [partition.partition_spec["area"] for partition in table.partitions] == ["a+b&c%41", "empty"]
    assert table.get_partition(odd).record_num == 2 and not table.exist_partition("ds=9,area=a")
    assert table.get_max_partition().partition_spec["ds"] == "1"
    assert values(odps.read_table("t", partition=odd)) == [[1, "a", "1", "a+b&c%41"], [2, "b", "1", "a+b&c%41"]]
    assert table.to_pandas(partition=odd, columns=["name", "id"]).values.tolist() == [["a", 1], ["b", 2]]
    assert values(table.head(1)) == [[1, "a", "1", "a+b&c%41"]]
    assert [found.name for found in odps.list_tables(prefix="t")] == ["t"] and odps.exist_project("shop")
    table.truncate(odd)
    assert values(odps.read_table("t", partition=odd)) == []
    table.delete_partition(odd)
    table.drop()
    assert not odps.exist_table("t") and not odps.exist_project("other")


@pytest.mark.parametrize("algorithm", ["zlib", "zstd", "lz4", "snappy"])
def test_many_threads_upload_and_ranges_are_read_back(odps, algorithm):
    odps.create_table("t", ("id bigint, name string", "ds string")).create_partition("ds=1")
    tunnel = TableTunnel(odps)
    upload = tunnel.create_upload_session("t", partition_spec="ds=1", compress_algo=algorithm)

    def send(block):
        with upload.open_record_writer(block * 7, compress=True) as writer:
            for n in range(block * 500, block * 500 + 500):
                writer.write(upload.new_record([n, f"row {n}"]))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, [*range(8), 3]))
    assert tunnel.create_download_session("t", partition_spec="ds=1").count == 0
    for _ in range(2):
        upload.commit([block * 7 for block in range(8)])
    download = tunnel.create_download_session("t", partition_spec="ds=1", compress_algo=algorithm)
    assert download.count == 4000
    for start, count in [(0, 1), (499, 2), (1234, 2000), (3999, 1)]:
        expected = [[f"row {n}", n] for n in range(start, start + count)]
        assert values(download.open_record_reader(start, count, compress=True, columns=["name", "id"])) == expected
        arrow = download.open_arrow_reader(start, count, compress=True, columns=["name", "id"]).read()
        assert [list(row.values()) for row in arrow.to_pylist()] == expected


def test_sql_results_as_text_and_errors_by_kind(odps, server):
    instance = odps.execute_sql("select 1 as a, 'x,\\001' as a, cast(null as string) as b", hints={"odps.no.such": "1"})
    assert values(instance.open_reader(tunnel=False)) == [["1", "x,\x01", None]]
    assert instance.to_pandas().columns.tolist() == ["a", "a2", "b"]
    fine = odps.execute_sql("select cast('2027-01-13 08:30:00.123456' as timestamp_ntz) as t")
    assert values(fine.open_reader()) == [[FINE]]
    with pytest.raises(errors.NoSuchTable):
        odps.execute_sql("select * from missing")
    with pytest.raises(errors.ParseError):
        odps.execute_sql("selec 1")
    with_region = ODPS(*ACCESS.values(), "shop", endpoint=server.url, region_name="r1")
    assert values(with_region.execute_sql("select 2").open_reader()) == [[2]]


def test_values_that_a_table_would_change_are_refused(odps, karez):
    table = odps.create_table("t", "at timestamp, amount decimal(5,0), name string")
    tunnel = TableTunnel(odps)
    for record, words in [
        ([pandas.Timestamp("2027-01-01 00:00:00.000000001"), None, None], "finer than"),
        ([None, Decimal("1.5"), None], "doesn't fit decimal"),
        ([None, None, b"\xff"], "not UTF-8"),
    ]:
        session = tunnel.create_upload_session("t")
        with option_context() as options, pytest.raises(errors.ODPSError, match=words):
            options.tunnel.string_as_binary = True
            with session.open_record_writer(0) as writer:
                writer.write(session.new_record(record))
    nanoseconds = pyarrow.table({"at": pyarrow.array([1], "timestamp[ns]"), "amount": [None], "name": ["a"]})
    with pytest.raises(errors.ODPSError, match="finer than"), table.open_writer(arrow=True) as writer:
        writer.write(nanoseconds)
    assert karez.rows("shop.t") == []


def test_stream_sessions_publish_each_pack(odps, karez):
    odps.create_table("t", ("id bigint", "ds string"))
    session = TableTunnel(odps).create_stream_upload_session("t", partition_spec="ds=1", create_partition=True)

    def send(n):
        with session.open_record_writer() as writer:
            writer.write(session.new_record([n]))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(send, range(12)))
    assert karez.rows("shop.t") == [(n, "1") for n in range(12)]
    session.abort()
    with pytest.raises(errors.ODPSError, match="cancelled"):
        send(99)


def test_a_transactional_table_keeps_one_row_a_key_whichever_session_writes(odps, remote):
    odps.create_table("t", "id bigint not null, name string", transactional=True, primary_key=["id"])
    remote.upload("1,a\n1,b\n")
    session = TableTunnel(odps).create_stream_upload_session("t")

    def send(n):
        with session.open_record_writer() as writer:
            writer.write(session.new_record([2 + n % 2, "streamed"]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(8)))
    assert remote.rows() == [(1, "b"), (2, "streamed"), (3, "streamed")]


def test_upsert_sessions_apply_upserts_and_deletes_in_order(odps, karez):
    odps.create_table("t", "id bigint not null, name string", transactional=True, primary_key=["id"])
    odps.execute_sql("insert into t values (1, 'old'), (2, 'gone'), (3, 'kept')")
    session = TableTunnel(odps).create_upsert_session("t")
    stream = session.open_upsert_stream(compress=True)
    for steps in [
        [("upsert", 1, "first"), ("delete", 2, None), ("upsert", 4, "brief")],
        [("delete", 1, None), ("upsert", 1, "last"), ("delete", 4, None)],
    ]:
        for operation, *record in steps:
            getattr(stream, operation)(session.new_record(record))
        stream.flush()
    assert (2, "gone") in karez.rows("shop.t")
    session.commit()
    assert karez.rows("shop.t") == [(1, "last"), (3, "kept")]
