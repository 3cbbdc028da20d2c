"""Imports into folders: bytes, formats, and what happens to the files already there."""

import bz2
import gzip
import signal
import time
import zlib
from datetime import date, datetime
from decimal import Decimal

import polars
import pyarrow.orc
import pyarrow.parquet
import pytest


@pytest.mark.parametrize(
    ("value", "flags", "fix", "cure", "text"),
    [
        ("a,b", "", "--escaped-by", r"--escaped-by '\'", "7,a\\,b\n"),
        ("a,b", "", "--fields-terminated-by", r"--fields-terminated-by '\001'", "7\x01a,b\n"),
        ("a\nb", "", "--hive-drop-import-delims", "--hive-drop-import-delims", "7,ab\n"),
        ("a\r\x01b", "", "--hive-delims-replacement", "--hive-delims-replacement '_'", "7,a__b\n"),
        ('a"b', "--enclosed-by '\"'", "--escaped-by", r"--escaped-by '\\'", '"7","a\\"b"\n'),
        ("null", "", "--null-string", r"--null-string '\\N'", "7,null\n"),
        ("", "--null-string ''", "karez.allow.null.lookalikes", "-D karez.allow.null.lookalikes=true", "7,\n"),
    ],
)
def test_text_that_would_be_misread_stops_the_run(sqoop, mysql, value, flags, fix, cure, text):
    mysql.run("CREATE TABLE t (id INT PRIMARY KEY, note TEXT)")
    mysql.insert("t", [(7, value)])
    log = sqoop.fails(f"import --table t {flags}")
    assert 'column note, in the row where id is "7"' in log and fix in log
    assert not list(sqoop.folder.glob("t/part*"))
    sqoop(f"import --table t {flags} {cure}")
    assert sqoop.text("t") == text
    sqoop("import --table t --target-dir whole --as-parquetfile")
    assert pyarrow.parquet.read_table(sqoop.parts("whole")).to_pydict() == {"id": [7], "note": [value]}


def test_tinyint_one_is_a_boolean_only_while_it_holds_one(connect, any_mysql):
    sqoop = connect(any_mysql)
    any_mysql.run("CREATE TABLE t (id INT, state TINYINT(1))", "INSERT INTO t VALUES (1, 0), (2, 1), (3, 5)")
    sqoop("import --table t --where 'id < 3' --target-dir flags")
    assert sqoop.lines("flags") == ["1,false", "2,true"]
    log = sqoop.fails("import --table t")
    assert "column state, in the row where id is 3: the value 5" in log and "tinyInt1isBit=false" in log
    sqoop("import --table t", "?tinyInt1isBit=false")
    sqoop("import --table t --target-dir mapped --map-column-java state=Integer")
    assert sqoop.lines("t") == sqoop.lines("mapped") == ["1,0", "2,1", "3,5"]


@pytest.mark.parametrize("zone", ["UTC", "America/Chicago"])
def test_timestamps_are_spelled_as_the_session_shows_them(sqoop, mysql, zone):
    mysql.run("CREATE TABLE t (d DATETIME, t TIMESTAMP)", "SET time_zone = '+08:00'")
    mysql.run("INSERT INTO t VALUES ('2026-06-01 03:00:00', '2026-06-01 03:00:00')")
    sqoop("import --table t", "?sessionVariables=time_zone='%2B08:00'&serverTimezone=GMT%2B8", env={"TZ": zone})
    assert sqoop.text("t") == "2026-06-01 03:00:00.0,2026-06-01 03:00:00.0\n"


def test_postgres_zones_follow_their_clock_changes(connect, postgres):
    postgres.run(f"ALTER DATABASE {postgres.name} SET TimeZone = 'America/Chicago'", "CREATE TABLE t (t timestamptz)")
    postgres.run("INSERT INTO t VALUES ('2024-07-01 12:00Z'), ('2024-11-03 06:30Z'), ('2024-11-03 07:30Z')")
    sqoop = connect(postgres)
    sqoop("import --table t")
    assert sqoop.lines("t") == ["2024-07-01 07:00:00.0", "2024-11-03 01:30:00.0", "2024-11-03 01:30:00.0-06:00"]


@pytest.mark.parametrize(
    ("flags", "name", "unpack"),
    [
        ("-z", "part-m-00000.gz", gzip.decompress),
        ("--compression-codec org.apache.hadoop.io.compress.BZip2Codec", "part-m-00000.bz2", bz2.decompress),
        ("--compression-codec deflate -D mapreduce.output.basename=day", "day-m-00000.deflate", zlib.decompress),
    ],
)
def test_codecs(sqoop, people, flags, name, unpack):
    for _ in range(2):
        sqoop(f"import --table people --columns 'id, name' --where 'id = 1' --delete-target-dir {flags}")
    assert [path.name for path in sqoop.parts("people")] == [name]
    assert unpack(sqoop.parts("people")[0].read_bytes()) == b"1,ann\n"


@pytest.fixture
def typed(mysql):
    mysql.run(
        "CREATE TABLE t (`class` TINYINT, `unit price` DECIMAL(22,4), at DATETIME(6), day DATE, b "
        "VARBINARY(4), f FLOAT)",
        "INSERT INTO t VALUES (-1, 900719925474099312.0001, '1970-01-02 08:00:00.123', '1970-01-03', x'00ff', 0.5)",
    )


READERS = {
    "parquetfile": lambda path: pyarrow.parquet.read_table(path).to_pylist(),
    "avrodatafile": lambda path: polars.read_avro(path).to_dicts(),
    "orcfile": lambda path: pyarrow.orc.read_table(path).to_pylist(),
}


@pytest.mark.parametrize("layout", ["parquetfile", "avrodatafile"])
def test_typed_files_have_sqoops_types(sqoop, mysql, typed, layout):
    sqoop(f"import --table t --as-{layout} -z", env={"TZ": "Asia/Shanghai"})
    expected = {
        "_class": -1,
        "unitprice": "900719925474099312.0001",
        "at": 86_400_123,
        "day": 40 * 3_600_000,
        "b": b"\0\xff",
        "f": 0.5,
    }
    assert READERS[layout](sqoop.parts("t")[0]) == [expected]
    mysql.run("UPDATE t SET at = '2026-02-03 04:05:06.000789'")
    assert "--map-column-java at=String" in sqoop.fails(f"import --table t --as-{layout} --delete-target-dir")
    sqoop(f"import --table t --as-{layout} --delete-target-dir --map-column-java at=String")
    assert READERS[layout](sqoop.parts("t")[0])[0]["at"] == "2026-02-03 04:05:06.000789"


@pytest.mark.parametrize("layout", READERS)
def test_native_types(sqoop, typed, layout):
    sqoop(f"import -D karez.native.types=true --table t --as-{layout}")
    [row] = READERS[layout](sqoop.parts("t")[0])
    assert list(row.values()) == [
        -1,
        Decimal("900719925474099312.0001"),
        datetime(1970, 1, 2, 8, 0, 0, 123000),
        date(1970, 1, 3),
        b"\0\xff",
        0.5,
    ]


def test_an_existing_folder_needs_a_flag(sqoop, people):
    sqoop("import --table people --warehouse-dir w --columns id")
    log = sqoop.fails("import --table people --warehouse-dir w --columns id")
    assert "already exists" in log and "--delete-target-dir, --append" in log
    sqoop("import --table people --warehouse-dir w --columns id --append --validate")
    assert [path.name for path in sqoop.parts("w/people")] == ["part-m-00000", "part-m-00001"]
    assert "another delimiter" in sqoop.fails(
        "import --table people --warehouse-dir w --columns id --append --fields-terminated-by '|'"
    )
    sqoop("import --table people --warehouse-dir w --columns id --delete-target-dir")
    assert sqoop.lines("w/people") == ["1", "2", "3"]


def test_only_what_a_run_owns_is_deleted(sqoop, people):
    for name in "ab":
        sqoop(f"import --table people --target-dir db/{name} --columns id")
    (sqoop.folder / "notes").mkdir()
    (sqoop.folder / "notes" / "thesis.txt").write_text("mine")
    sqoop("import --table people --target-dir db/a/ --delete-target-dir --columns id --where 'id = 1'")
    assert "empty shell variable" in sqoop.fails("import --table people --target-dir db/ --delete-target-dir")
    assert "empty shell variable" in sqoop.fails("import --table '' --warehouse-dir db --delete-target-dir")
    assert "thesis.txt" in sqoop.fails("import --table people --target-dir notes --delete-target-dir")
    assert (sqoop.lines("db/a"), sqoop.lines("db/b"), sqoop.text("notes")) == (["1"], ["1", "2", "3"], "mine")


@pytest.mark.parametrize(("flag", "copies"), [("--delete-target-dir", 1), ("--append", 2)])
def test_a_killed_run_leaves_the_old_rows(sqoop, mysql, karez, flag, copies):
    mysql.run(
        "CREATE TABLE t (id INT PRIMARY KEY, pad TEXT)",
        f"INSERT INTO t SELECT n, REPEAT('x', 1000) FROM {mysql.series(20_000)}",
    )
    command = (
        f"import --query 'SELECT * FROM t WHERE $CONDITIONS AND IF(id = 19000, SLEEP({{}}), 0) = 0' "
        f"--target-dir data/t -m 1 {flag}"
    )
    sqoop(command.format(0))
    before = sqoop.text("data/t")
    stored = lambda: sum(path.stat().st_size for path in (sqoop.folder / "data").rglob("*") if path.is_file())  # noqa: E731
    process, deadline = karez.start(*sqoop.words(command.format(60))), time.time() + 50
    while stored() < len(before) + 1_000_000:
        assert time.time() < deadline and process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert sqoop.text("data/t") == before
    sqoop(command.format(0))
    assert sqoop.text("data/t") == before * copies
    assert stored() < len(before) * copies + 100_000


def test_queries_splits_and_bounds(connect, any_database):
    sqoop = connect(any_database)
    any_database.run("CREATE TABLE t (id INT, k INT)", "INSERT INTO t VALUES (1, 10), (2, NULL), (3, 90), (4, 200)")
    sqoop("import --table t --split-by k -m 2")
    assert len(sqoop.lines("t")) == 4
    sqoop("import --table t --split-by k --boundary-query 'SELECT 10, 100' --columns id --target-dir bounded")
    sqoop(
        "import -e 'SELECT a.id FROM t a WHERE $CONDITIONS' --split-by a.k --boundary-query 'SELECT 10, "
        "100' --target-dir joined"
    )
    assert sqoop.lines("bounded") == sqoop.lines("joined") == ["1", "2", "3"]


def test_import_all_tables(sqoop, people):
    people.run("CREATE TABLE a (id INT)", "CREATE TABLE z (id INT)", "INSERT INTO a VALUES (1)")
    sqoop("import-all-tables --warehouse-dir w --exclude-tables z --autoreset-to-one-mapper")
    assert [path.name for path in sqoop.parts("w")] == ["a", "people"]
    sqoop("import-all-tables --hive-import --hive-database shop")
    assert sqoop.sql("SELECT (SELECT count(*) FROM shop.people), (SELECT count(*) FROM shop.z)") == [(3, 0)]
