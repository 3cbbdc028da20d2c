"""Jobs as people write them, from the source database to the finished table."""

import gzip
import threading
from decimal import Decimal

import duckdb
import pytest


def test_staging_table_import_and_dynamic_partitions(karez, maxcompute, mysql):
    mysql.run("CREATE TABLE staff (day varchar(10), name varchar(20), age bigint, pay double)")
    mysql.run(
        "INSERT INTO staff VALUES ('2027-01-01', '张三', 30, 1.5), ('2027-01-01', 'bo', 41, 2), "
        "('2027-01-02', 'cy', NULL, 3)"
    )
    maxcompute(
        "drop table if exists staging;\nCREATE TABLE staging\n(day STRING,\nname STRING,\nage BIGINT,\npay DOUBLE);"
    )
    karez("import", mysql.url, "staff", "--to", "default.staging", "--mode", "append")
    last_step = """drop table if exists staff;
--建分区表
CREATE TABLE staff (day STRING, name STRING, age BIGINT, pay DOUBLE) PARTITIONED BY ( ds STRING );
insert overwrite table staff partition(ds)select day,name,age,pay,day from staging{end}
--删除临时表
drop table if exists staging;"""

    error = maxcompute.fails(last_step.format(end=""))
    assert "line 6, column 1" in error and "semicolon" in error
    assert maxcompute.column("show tables") == ["staging"]

    maxcompute(last_step.format(end=";"))
    assert maxcompute.column("show tables") == ["staff"]
    assert maxcompute.column("show partitions staff") == ["ds=2027-01-01", "ds=2027-01-02"]
    assert karez.rows("default.staff") == [
        ("2027-01-01", "bo", 41, 2.0, "2027-01-01"),
        ("2027-01-01", "张三", 30, 1.5, "2027-01-01"),
        ("2027-01-02", "cy", None, 3.0, "2027-01-02"),
    ]


COMMAS = "row format delimited fields terminated by ','"


@pytest.mark.parametrize(
    ("definition", "line", "row"),
    [
        (f"external table t(\n\tid int, \n\tname string) \n\t{COMMAS} \n\tlocation '{{}}/'", "1,ann", (1, "ann")),
        (
            'table t(\nid BIGINT comment "userID",\ngender BOOLEAN comment "gender")\nCOMMENT '
            f"\"profile\"\n{COMMAS}\nLOCATION '{{}}'",
            "7,true",
            (7, True),
        ),
        (
            'table t(sequence BIGINT comment "sequence", status BIGINT, content STRING comment "it\'s") '
            f"COMMENT \"x\" {COMMAS} LOCATION '{{}}'",
            "1,null,新闻",
            (1, None, "新闻"),
        ),
        (
            'table t(id BIGINT comment "id", area STRING comment "area") COMMENT "x" LOCATION \'{}\'',
            "1\x01\\N",
            (1, None),
        ),
    ],
)
def test_tables_over_folders_that_sqoop_filled(sql, tmp_path, definition, line, row):
    (folder := tmp_path / "landed").mkdir()
    (folder / "part-m-00000").write_text(f"{line}\n")
    (folder / "part-m-00001.gz").write_bytes(gzip.compress(f"{line}\n".encode()))
    (folder / "_SUCCESS").touch()
    assert sql(f"create database site; use site; create {definition.format(folder)}; select * from t") == [row, row]
    sql("drop database site cascade")
    assert (folder / "part-m-00000").read_text() == f"{line}\n"


def test_daily_merge_of_a_snapshot_and_its_changes(sql):
    sql("""create table users (id int, name string, changed string) partitioned by (dt string);
        create table changes like users;
        insert into users partition (dt='20270101') values (1, 'old', '2027-01-01'), (2, 'kept', '2027-01-01');
        insert into changes partition (dt='20270102') values (1, 'undated', null), (1, 'new',
        '2027-01-02'), (3, 'added', null)""")
    job = """set hive.exec.dynamic.partition.mode=nonstrict; set hive.support.quoted.identifiers=none;
        insert overwrite table users partition (dt=${bizdate})
        select `(dt|rn)?+.+` from (
          select *, row_number() over (partition by id order by changed desc) rn from (
            select * from users where dt = ${yyyymmdd-1} union all select * from changes where dt = '${bizdate}') u
        ) ranked where rn = 1;
        select id, name from users where dt = '${bizdate}' order by id"""
    for _ in range(2):
        assert sql(job, "--bizdate", "2027-01-02") == [(1, "new"), (2, "kept"), (3, "added")]


def test_merged_and_deleted_rows_are_not_read(karez, sql, sqlite):
    sqlite.run("CREATE TABLE t (Id integer PRIMARY KEY, V integer)")
    sqlite.run(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000) "
        "INSERT INTO t SELECT i, i FROM n"
    )
    merge = ["import", sqlite.url, "t", "--to", "ods.t", "--mode", "merge"]
    karez(*merge)
    sqlite.run("UPDATE t SET V = 15000 WHERE Id IN (1, 2, 9000, 30000)")
    karez(*merge)
    assert list(karez.path("ods.t").rglob("deletion_vector*"))
    for query in [
        "count(*), min(v), max(v) from t",
        "sum(v), count(distinct id) from t where id > 8000",
        "id, v from t where v = 15000 order by id",
    ]:
        assert sql(f"use ods; select {query}") == karez.duckdb("ods.t", f"select {query}")


def test_values_pass_through_unchanged(karez, mysql):
    mysql.run(
        "CREATE TABLE t (d decimal(38,18), u bigint unsigned, f float, b blob, at timestamp(6) NULL, "
        "wall datetime(6), day date)"
    )
    for hour in (5, 6):  # Both are 01:30 in New York.
        mysql.run(
            "SET time_zone = '+00:00'",
            f"""INSERT INTO t VALUES (99999999999999999999.000000000000000001, 18446744073709551615, 1.1, x'00ff',
            '2026-11-01 0{hour}:30:00.000001', '2026-03-08 02:30:00', '9999-12-31')""",
        )
    karez("import", mysql.url, "t", "--to", "default.t")
    karez(
        "sql",
        "--timezone",
        "America/New_York",
        "-e",
        """create table a as select * from t; create table b like t;
        insert into b select d, u, f, b, coalesce(cast(at as timestamp), null), wall, day from t union
        all select * from a where false""",
    )
    assert karez.rows("default.a") == karez.rows("default.b") == karez.rows("default.t")
    assert karez.rows("default.b")[0][0] == Decimal("99999999999999999999.000000000000000001")


@pytest.mark.parametrize("stored", ["", "stored as parquet"])
def test_readers_see_whole_loads_beside_writers_and_upkeep(karez, sql, stored):
    sql(
        f"create table t (n int) partitioned by (p int) {stored} lifecycle 1; "
        "insert into t partition (p) values (1, 1), (-1, 2)"
    )
    done, failures = threading.Event(), []

    def repeat(*commands):
        while not done.is_set():
            results = [karez.run(*command) for command in commands]
            failures.extend(r.stderr for r in results if r.returncode and "again" not in r.stderr)
            failures.extend(r.stdout for r in results if r.args[0] == "sql" and r.stdout not in ("", "0\n"))

    read = ["sql", "--output", "tsv", "-e", "select sum(n) from t"]
    upkeep = [["table", "compact", "default.t"], ["table", "vacuum", "default.t"]]
    threads = [threading.Thread(target=repeat, args=commands) for commands in ([read], upkeep)]
    [thread.start() for thread in threads]
    try:
        for n in range(2, 14):
            sql(f"insert into t partition (p) values ({n}, 1), ({-n}, 2)")
    finally:
        done.set()
        [thread.join() for thread in threads]
    assert not failures
    assert sql("select p, sum(n) from t group by p order by p") == [(1, 91), (2, -91)]


def test_outside_readers_see_what_insert_wrote(karez, sql, tmp_path):
    sql(f"""create external table p (n decimal(5,2), tags array<string>) partitioned by (city string)
        stored as parquet location '{tmp_path}/p';
        insert overwrite table p partition (city) select 1.5, array('a', null), '北京' union all select 2,
        null, 'a/b:c';
        create table m as select n, tags, map(city, 1) m, named_struct('x', city) s from p""")
    assert {path.name for path in (tmp_path / "p").glob("city=*")} == {"city=北京", "city=a%2Fb%3Ac"}
    rows = duckdb.sql(f"FROM '{tmp_path}/p/city=*/*.parquet' ORDER BY n").fetchall()
    assert rows == [(Decimal("1.50"), ["a", None], "北京"), (Decimal("2.00"), None, "a/b:c")]
    assert karez.rows("default.m")[0] == (Decimal("1.50"), ["a", None], {"北京": 1}, {"x": "北京"})
