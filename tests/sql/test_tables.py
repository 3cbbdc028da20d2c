"""DDL, INSERT and LOAD DATA."""

import os
import re
import time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

KINDS = pytest.mark.parametrize(
    "stored", ["", "stored as textfile", "stored as parquet", "stored as orc", "stored as avro"]
)


@KINDS
def test_every_type_comes_back(sql, stored):
    sql(f"""create table t (a boolean, b tinyint, c smallint, d int, e bigint, f float, g double,
        h decimal(20,4), i varchar(9), j binary,
          k date, l timestamp, m datetime, n array<int>, o map<string,array<string>>,
        p struct<x:int,y:string>) {stored};
        insert into t select true, 1, 2, 3, 4, 1.5, 2.5, 3.25, '文', binary('ab'), '2027-01-31',
        '2027-01-31 08:00:00.5',
          '2027-01-31 09:00:00', array(1, null), map('k', array('v')), struct(1, 'z');
        insert into t (a) values (null)""")
    full = (
        True,
        1,
        2,
        3,
        4,
        1.5,
        2.5,
        3.25,
        "文",
        "YWI=",
        "2027-01-31",
        "2027-01-31 08:00:00.5",
        "2027-01-31 09:00:00",
    )
    assert sql("select * from t order by a desc") == [
        (*full, [1, None], {"k": ["v"]}, {"x": 1, "y": "z"}),
        (None,) * 16,
    ]


@KINDS
def test_partitions_are_added_emptied_and_dropped(sql, stored):
    sql(f"""create table t (n int) partitioned by (y int, r string) {stored};
        alter table t add partition (y=9, r='a') partition (y=10, r='a');
        insert into t partition (r='b', y=10) values (1);
        insert overwrite table t partition (y=10, r='b') if not exists values (2);
        insert overwrite table t partition (y=11, r='a') select n from t where false""")
    assert sql.column("show partitions t") == ["y=10/r=a", "y=10/r=b", "y=11/r=a", "y=9/r=a"]
    assert sql.column("show partitions t partition (r='b')") == ["y=10/r=b"]
    assert "already exists" in sql.fails("alter table t add partition (y=9, r='a')")
    assert sql("alter table t add columns (m string); alter table t rename to u; select * from u") == [
        (1, None, 10, "b")
    ]
    sql("alter table u drop partition (y < 10), partition (y=11); truncate table u partition (y=10, r='b')")
    assert sql.column("show partitions u") == ["y=10/r=a", "y=10/r=b"]
    assert sql("select count(*) from u") == [(0,)]


def test_show_create_table_makes_the_same_table(sql):
    sql(r"""create table t (`a b` int comment "it's", m map<string,int>)
        comment '表' partitioned by (dt string comment 'day')
        row format delimited fields terminated by '\t' collection items terminated by '|' map keys
        terminated by '=' null defined as ''
        tblproperties ('owner'='me') lifecycle 7""")
    text = sql.column("show create table t")
    sql("drop table t;" + "\n".join(text))
    assert sql.column("show create table t") == text
    assert sql("describe t")[:3] == [("a b", "int", "it's"), ("m", "map<string,int>", ""), ("dt", "string", "day")]
    assert {("Lifecycle", "7", ""), ("Comment", "表", ""), ("owner", "me", "")} <= set(sql("desc formatted t"))


def test_text_is_written_in_hives_layout(karez, sql):
    sql(r"""create table t (s string, m map<string,int>, at timestamp) partitioned by (dt string) row format delimited
        fields terminated by '\t' collection items terminated by '|' map keys terminated by '=';
        insert into t partition (dt) values (null, map('a', 1, 'b', 2), '2027-01-01 08:00:00', null)""")
    [file] = karez.path("default.t").glob("dt=__HIVE_DEFAULT_PARTITION__/part*")
    assert file.read_text() == "\\N\ta=1|b=2\t2027-01-01 08:00:00\n"
    assert "delimiter" in sql.fails(r"insert into t partition (dt='x') values ('a\tb', null, null)")


@pytest.mark.parametrize(("content", "named"), [("1,ann,x\n2,bo,y\n", "','"), ("1\tann\tx\n2\tbo\ty\n", "\\t")])
def test_a_wrong_delimiter_is_named(sql, tmp_path, content, named):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "data").write_text(content)
    sql(
        "create external table t (id int, name string, c string) location 'in'; "
        "create table m like t stored as textfile"
    )
    for statement in ["select * from t", "load data local inpath 'in' into table m"]:
        error = sql.fails(statement).replace('"', "'")
        assert named in error and "data" in error, error


def test_folders_that_others_add_are_found(sql, tmp_path):
    sql("create external table t (id bigint, name string) partitioned by (dt string) stored as parquet location 'in'")
    for folder in ("in/dt=1", "in/dt=2", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"NAME": ["a"], "Id": pa.array([1], pa.int32())}), tmp_path / folder / "0.parquet")
    sql(f"alter table t add partition (dt=3) location '{tmp_path}/elsewhere'; alter table t drop partition (dt=1)")
    assert sql("select * from t order by dt") == [(1, "a", "2"), (1, "a", "3")]
    assert sql("msck repair table t; select count(*) from t where id = 1") == [(3,)]
    assert "external" in sql.fails("truncate table t")
    sql("drop table t")
    assert len(list(tmp_path.rglob("0.parquet"))) == 3


def test_load_data(sql, tmp_path):
    (tmp_path / "good.csv").write_bytes("\ufeffid,name\r\n1,文\r\n2,\\N\r\n".encode())
    (tmp_path / "bad.csv").write_text("id,name\n3,c\nx,d\n")
    sql("""create table t (id int, name string) partitioned by (dt string) row format delimited fields terminated by ','
        tblproperties ('skip.header.line.count'='1')""")
    load = "load data local inpath '{}.csv' overwrite into table t partition (dt=1); select id, name from t"
    assert sql(load.format("good")) == sql(load.format("good")) == [(1, "文"), (2, None)]
    assert re.search(r"bad.csv.*line 3", sql.fails(load.format("bad")))
    assert sql("select count(*) from t") == [(2,)]
    assert sql("set karez.insert.strict=false;" + load.format("bad")) == [(3, "c"), (None, "d")]
    assert sql("insert overwrite table t partition (dt=1) values (5, 'e'), (6, 'f'); select id from t") == [(5,), (6,)]
    assert (tmp_path / "good.csv").exists()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("insert into t values (1, 'a', '1', 'x')", "PARTITION (dt, r)"),
        ("insert into t partition (r, dt) values (1, 'a', '1', 'x')", "in their order"),
        ("insert into t partition (dt, r='x') values (1, 'a', '1')", "below a dynamic"),
        ("insert overwrite table t partition (dt=1, r='x') values (1)", "needs 2 columns"),
        ("insert overwrite table t partition (dt=1, r='x') values ('a', 1)", 'column id: the value "a" is no int'),
        ("insert overwrite table t partition (dt=1, r='x') values (3000000000, 'a')", '"3000000000" is no int'),
        ("insert overwrite table t partition (dt=2027-01-01, r='x') values (1, 'a')", "in quotes"),
        (
            "from t insert into t partition (dt=1, r) select id, s, r insert into t partition (dt=1, "
            "r='x') select id, s",
            "same part",
        ),
        (
            "from t insert into t partition (dt=2, r='x') select id, s insert into t partition (dt=3, "
            "r='x') select s, s",
            "is no int",
        ),
        (
            "set hive.error.on.empty.partition=true; insert overwrite table t partition (dt=1, r='x') "
            "select id, s from t where false",
            "no rows",
        ),
        ("create table t (a int)", "already exists"),
        ("create table u as select id, id from t", "id"),
        ("create table nowhere.u (a int)", "no database nowhere"),
        ("create table u (a int) location 'hdfs://namenode/u'", "hdfs://"),
    ],
)
def test_a_refused_write_changes_nothing(sql, statement, message):
    sql(
        "create table t (id int, s string) partitioned by (dt string, r string); "
        "insert into t partition (dt=1, r='x') values (1, 'a')"
    )
    assert message in sql.fails(statement)
    assert sql("select * from t") == [(1, "a", "1", "x")]
    assert sql.column("show tables") == ["t"]


def test_swapped_names_and_empty_inserts_are_reported(sql):
    sql("create table t (a string, b string) partitioned by (p string)")
    assert "the query's b goes into a" in sql.notices("insert into t partition (p=1) select 'x' b, 'y' a")
    assert "0 partitions" in sql.notices("insert overwrite table t partition (p) select * from t where false")


def test_views_and_temporary_tables(sql):
    sql("""create database d; use d; create table t (n int) partitioned by (p int);
        insert into t partition (p=1) values (1);
        create view v as select * from t; alter table t add columns (later int)""")
    assert sql("select * from d.v where p = 1") == [(1, 1)]
    assert "read itself" in sql.fails(
        "create view w as select * from d.v; create or replace view d.v as select * from default.w"
    )
    assert sql("use d; create temporary table t as select 2.5 n; insert into t values (3.5); select sum(n) from t") == [
        (Decimal(6),)
    ]
    assert sql("select n from d.t") == [(1,)]
    assert "in the view default.w" in sql.fails("drop table d.t; select * from w")


@pytest.mark.parametrize("stored", ["", "stored as parquet"])
def test_partitions_and_row_groups_are_pruned(karez, sql, stored):
    sql(f"create table t (n int) partitioned by (dt string) {stored}")
    for day, n in [("20270101", 1), ("20270102", 2), ("20270102", 500), ("latest", 3)]:
        sql(f"insert into t partition (dt='{day}') values ({n}), ({n + 1})")
    plan = "\n".join(sql.column("explain analyze select * from t where n > 400"))
    assert re.search(r"(files_ranges|row_groups)_pruned_statistics=4 total → 1 matched", plan), plan
    assert sql(
        "select sum(n) from t where dt = (select max(dt) from t) or dt in (select min(dt) from t where false)"
    ) == [(7,)]
    assert sql("select sum(n) from t where dt = (select max(dt) from t)") == [(7,)]
    # A file that is read at all would now fail the query.
    for file in karez.path("default.t").glob("dt=20270101/*.parquet"):
        file.write_bytes(b"broken")
    for condition in [
        "dt = 20270102",
        "substr(dt, 8) = '2'",
        "dt > date_format('2027-01-01', 'yyyyMMdd') and dt < '3'",
    ]:
        assert sql(f"select count(*), sum(n) from t where {condition}") == [(4, 1006)]
    assert sql("select sum(n) from t where dt = max_pt('t')") == [(7,)]
    assert "dt=20270101" in sql.fails("select sum(n) from t")


def test_parquet_with_other_columns_is_refused(sql, tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"uid": [1]}), tmp_path / "in" / "0.parquet")
    sql("create external table e (id bigint) stored as parquet location 'in'; create table t (id bigint)")
    assert "uid" in sql.fails("select * from e")
    assert "uid" in sql.fails("load data local inpath 'in' into table t")


def test_a_text_tables_format_can_be_corrected(sql, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "data").write_text("a,null\n")
    sql("create external table t (a string, b string) location 'in'")
    sql("alter table t set serdeproperties ('field.delim'=',', 'serialization.null.format'='null')")
    assert sql("select * from t") == [("a", None)]


def test_a_lifecycle_counts_from_the_last_change(karez, sql):
    sql("create table t (n int) partitioned by (dt string) stored as textfile; alter table t set lifecycle 7")
    for day, age in [("20200101", 6), ("20270101", 8)]:
        (folder := karez.path("default.t") / f"dt={day}").mkdir(parents=True)
        (folder / "data").write_text("1\n")
        for path in (folder / "data", folder):
            os.utime(path, (time.time() - age * 86400,) * 2)
    karez("table", "vacuum", "default.t")
    assert sql.column("show partitions t") == ["dt=20200101"]
