"""Exports from folders."""

import gzip

import pytest

ALL_TYPES = {
    "mysql": (
        "(id INT PRIMARY KEY, ok TINYINT(1), m DECIMAL(22,4), d DOUBLE, `unit price` FLOAT, s TEXT, at DATETIME(3), "
        "ts TIMESTAMP NULL, day DATE, clock TIME, b VARBINARY(9), wide DECIMAL(50,2))",
        "(1, 1, 900719925474099312.0001, 1e7, 0.1, 'a,\\\\b\\n🦀', '2024-03-05 07:08:09.12', '2024-03-05 07:08:09', "
        "'2024-03-05', '07:08:09', x'00ff0a80', 1.5)",
    ),
    "postgres": (
        '(id int PRIMARY KEY, ok boolean, m numeric(22,4), d float8, "unit price" real, s text, at timestamp, '
        "ts timestamptz, day date, clock time, b bytea, wide numeric)",
        "(1, true, 900719925474099312.0001, 1e7, 0.1, E'a,\\\\b\\n🦀', '2024-03-05 07:08:09.12', "
        "'2024-03-05 07:08:09', "
        "'2024-03-05', '07:08:09', '\\x00ff0a80', 1.5)",
    ),
}
TEXT = r"--escaped-by '\\' --null-string '\\N'"


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize(
    "flags", [TEXT, f"{TEXT} --mysql-delimiters -z", "--as-parquetfile", "--as-avrodatafile", "--as-orcfile"]
)
@pytest.mark.parametrize("kind", ALL_TYPES)
def test_what_was_imported_exports_unchanged(request, connect, kind, flags, is_recorded):
    database, (columns, row) = request.getfixturevalue(kind), ALL_TYPES[kind]
    sqoop, zone = connect(database), {"TZ": "Asia/Shanghai"}
    database.run(f"CREATE TABLE t {columns}", f"CREATE TABLE back {columns}", f"INSERT INTO t VALUES {row}")
    database.run("INSERT INTO t (id, s) VALUES (2, NULL), (3, ''), (4, 'null')")
    sqoop(f"import --table t {flags}", env=zone)
    if not is_recorded:
        (sqoop.folder / "t" / "_karez" / "record.json").unlink()
    told = "" if is_recorded or "--as-" in flags else flags.replace(" -z", "")
    assert "Exported 4 records." in sqoop(f"export --table back --export-dir t {told}", env=zone).stderr
    assert database.run("SELECT * FROM back ORDER BY id") == database.run("SELECT * FROM t ORDER BY id")


def write(sqoop, text, name="part-m-00000"):
    (sqoop.folder / "in").mkdir(exist_ok=True)
    (sqoop.folder / "in" / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("9,a", "line 2500: the record has 2 fields, but there are 3 columns"),
        ("9,b,c,d", "line 2500: the record has 4 fields, but there are 3 columns"),
        ("x,b,c", 'line 2500: column id: "x" is not a valid int'),
        ("9000,abcdef,c", "record 2500"),
    ],
)
def test_a_bad_line_is_named_and_nothing_lands(connect, any_server, line, message):
    sqoop = connect(any_server)
    any_server.run("CREATE TABLE t (id INT, a VARCHAR(3), b VARCHAR(3))")
    write(sqoop, "0,a,b\n")
    write(sqoop, "".join(f"{n},a,b\n" for n in range(1, 2500)) + line + "\n", "part-m-00001")
    log = sqoop.fails("export --table t --export-dir in")
    assert "part-m-00001" in log and message in log
    assert any_server.run("SELECT count(*) FROM t") == [(0,)]


def test_columns_patterns_and_files_as_people_save_them(sqoop, mysql):
    mysql.run("CREATE TABLE t (id INT, name TEXT, n INT, note VARCHAR(5) DEFAULT 'kept')")
    write(sqoop, b"\xef\xbb\xbfa\0\t1\t\r\n\r\n\\N\t2\t\\N", "000000_0")
    write(sqoop, gzip.compress(b"c\t3\t7\n"), "000001_0.gz")
    write(sqoop, "junk", "_logs")
    command = "export --table t --columns name,id,n --export-dir 'in/*' --staging-table s"
    assert "separated by '\\t'" in sqoop.fails(command)
    sqoop(rf"{command} --input-fields-terminated-by '\t' --input-null-string '\\N' --input-null-non-string '\N'")
    assert mysql.run("SELECT * FROM t ORDER BY id") == [
        (1, "a\0", None, "kept"),
        (2, None, None, "kept"),
        (3, "c", 7, "kept"),
    ]
    assert "does not exist" in sqoop.fails("export --table t --export-dir nowhere")


def test_update_and_upsert(connect, any_server):
    sqoop = connect(any_server)
    any_server.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 0), (2, 0)")
    write(sqoop, "2,5\n3,6\n")
    assert "match" in sqoop("export --table t --export-dir in --update-key id").stderr
    assert any_server.run("SELECT * FROM t ORDER BY id") == [(1, 0), (2, 5)]
    sqoop("export --table t --export-dir in --update-key id --update-mode allowinsert")
    assert any_server.run("SELECT * FROM t ORDER BY id") == [(1, 0), (2, 5), (3, 6)]


def test_a_hive_tables_partition_is_read_in_the_tables_format(sqoop, mysql):
    mysql.run("CREATE TABLE t (id INT, name TEXT)")
    sqoop.sql(
        "CREATE TABLE h (id INT, name STRING) PARTITIONED BY (ds STRING) STORED AS TEXTFILE; INSERT "
        "INTO h PARTITION (ds) VALUES (1, NULL, 'a'), (2, 'x', 'b')"
    )
    assert "folder inside the input" in sqoop.fails("export --table t --export-dir warehouse/default.db/h")
    sqoop("export --table t --export-dir warehouse/default.db/h/ds=a")
    assert mysql.run("SELECT * FROM t") == [(1, None)]


def test_a_csv_file_gets_advice_that_works(sqoop, mysql):
    mysql.run("CREATE TABLE t (id INT, name TEXT)")
    write(sqoop, "id,name\n1,a\n")
    assert "the first line is a header" in sqoop.fails("export --table t --export-dir in")
    write(sqoop, '1,"a,""b"""\n')
    advice = sqoop.fails("export --table t --export-dir in").split("If so, add ")[1].split(".\n")[0]
    sqoop(f"export --table t --export-dir in {advice}")
    assert mysql.run("SELECT * FROM t") == [(1, 'a,"b"')]
