"""Scripts, output, the prompt, refusals and limits."""

import csv
import io
import json
import os
import pty
import select
import signal
import time
from decimal import Decimal

import pytest

AWKWARD = (
    r"""select 'a,"b"\n' s, '' e, null n, 12345678901234567890.123456789 d, array(1, 2) a, sqrt(4) s, double('NaN') x"""
)
THOUSAND = "(select pos n from (select posexplode(split(space(999), ' '))) s)"


def test_output_formats(karez):
    def output(kind):
        return karez("sql", "--output", kind, "-e", AWKWARD).stdout

    assert list(csv.reader(io.StringIO(output("csv"))))[1] == [
        'a,"b"\n',
        "",
        "",
        "12345678901234567890.123456789",
        "[1,2]",
        "2.0",
        "NaN",
    ]
    assert ',"",,' in output("csv")
    assert json.loads(output("json"), parse_float=Decimal) == {
        "s": 'a,"b"\n',
        "e": "",
        "n": None,
        "d": Decimal("12345678901234567890.123456789"),
        "a": [1, 2],
        "s_2": 2,
        "x": "NaN",
    }
    header, row = output("table").splitlines()
    assert header.split() == list("sendasx") and row.startswith('a,"b"\\n') and "NULL" in row


def test_scripts_come_from_files_and_take_variables(karez, tmp_path):
    script = (
        "\ufeff-- it's ${unset}; a comment\r\nset hivevar:n=2; "
        "set m=3;\r\nselect ${n} * ${hiveconf:m}, '${who}', ${bizdate};;\r\n"
    )
    (tmp_path / "job.sql").write_bytes(script.encode())
    options = ["--output", "tsv", "--bizdate", "2027-01-31", "--param", "who=o'b; drop"]
    assert karez("sql", "-f", "job.sql", *options).stdout == "6\to'b; drop\t20270131\n"
    assert "job.sql: line 3, column 31" in karez.fails("sql", "-f", "job.sql")
    (tmp_path / "gbk.sql").write_bytes("select 1;\n-- 注释".encode("gbk"))
    assert "line 2 of the script is not UTF-8" in karez.fails("sql", "-f", "gbk.sql")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("select 1 +\n  from t", "line 3, column 3: expected an expression, found from"),
        ("select 'open", "line 2, column 8: this ' is never closed"),
        ("select 1，2", "ASCII punctuation"),
        ("select date_ad('2027-01-01', 1)", "did you mean date_add"),
        ("select percentile_approx(1, 0.5)", "the function percentile_approx is not supported"),
        ("add jar /udf.jar", "ADD JAR is not supported"),
        ("update t set a = 1", "UPDATE is not supported"),
        ("select transform (a) using 'cat' from t", "TRANSFORM is not supported"),
        ("select * from t tablesample (1 percent)", "TABLESAMPLE is not supported"),
        ("create table u (a int) stored as rcfile", "STORED AS RCFILE is not supported"),
        ("set spark.sql.ansi.enabled=true", "spark.sql.ansi.enabled=true is not supported"),
        ("set hive.no.such.thing=1", "the setting hive.no.such.thing"),
        pytest.param("select " + "(" * 5000 + "1" + ")" * 5000, "nests more than", id="parentheses"),
        pytest.param("select 1" + " + 1" * 5000, "nests more than", id="sum"),
    ],
)
def test_nothing_runs_unless_all_parses(sql, text, message):
    assert message in sql.fails(f"create table t (a int);\n{text}")
    assert sql("show tables") == []


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select\n nmae from t", "line 2, column 2: there is no column nmae\n  fix: did you mean name?"),
        ("select id from t a join t b", "more than one column is called id"),
        ("select name, count(*) from t group by id", "name is neither in GROUP BY"),
        ("select * from t where count(*) > 1", "count can't be used in WHERE"),
        ("select * from t where id", "must be a boolean"),
        ("select date_add(20270101, 1)", "date_add can't take (int, int)"),
        ("select date_format('2027-01-01', 'hh:mi')", "karez.dialect=maxcompute"),
        ("select from_utc_timestamp('2027-01-01', 'Asia/Beijing')", "no time zone"),
        ("select name rlike '(' from t", "regular expression"),
        ("select id in (select id from t) from t", "with a subquery in SELECT is not supported"),
        ("select (select id from t) from t", "more than one row"),
        ("select rand() between 0.1 and 0.2", "rand or uuid inside BETWEEN"),
        ("select * from t a where exists (select count(*) from t b where a.id = b.id)", "write it as a join"),
        (
            "select * from t a where id in (select rank() over (order by id) from t b where a.name = b.name)",
            "write it as a join",
        ),
        ("select (select max(id) from t b where b.id > a.id) from t a", "write it as a join"),
        ("select repeat(name, 1000000000) from t", "64 MiB"),
    ],
)
def test_faults_in_queries_are_named(sql, query, message):
    sql("create table t as select 1 id, 'a' name union all select 2, 'b'")
    assert message in sql.fails(query)


def test_long_statements_within_the_limits_run(sql):
    sql("create table t as select 7 n, '7' s")
    assert sql("select n from t where " + " or ".join(f"n + 1 = {n}" for n in range(1000))) == [(7,)]
    assert sql(f"select n from t where s in ({', '.join(map(str, range(5000)))})") == [(7,)]
    assert sql("select " + "nvl(" * 100 + "n" + ", 0)" * 100 + " from t") == [(7,)]
    doubling = ", ".join(f"q{n + 1} as (select * from q{n} union all select * from q{n})" for n in range(30))
    assert "temporary table" in sql.fails(f"with q0 as (select 1), {doubling} select * from q30")
    assert "too large" in sql.fails("select " + "nullif(" * 100 + "n" + ", 0)" * 100 + " from t")


def test_tuning_is_ignored_with_a_notice(sql):
    notices = sql.notices("set mapreduce.job.queuename=etl;\nselect /*+ mapjoin(t) */ 1")
    assert "line 1: mapreduce.job.queuename has no effect" in notices and "line 2: hints have no effect" in notices


def test_sorts_joins_and_groups_spill(sql):
    # A million rows of 150 bytes, against a limit of 32 MB.
    sql(
        "create table t as select a.n * 1000 + b.n id, concat(md5(a.n * 1000 + b.n), space(100)) s "
        f"from {THOUSAND} a, {THOUSAND} b"
    )
    for query in [
        "select count(*) from (select s, lag(s, 1, '') over (order by s) previous from t) w where previous < s",
        "select count(*) from t a join t b on a.s = b.s",
        "select count(*) from (select s from t group by s) g",
    ]:
        assert sql(query, "--memory-limit", "32MB") == [(1_000_000,)]


@pytest.mark.parametrize("selected", ["a.n", "max(a.n * b.n % (c.n + d.n))"])
def test_an_interrupted_insert_leaves_nothing(karez, sql, selected):
    sql("create table t as select 1 n")
    endless = f"select {selected} from {THOUSAND} a, {THOUSAND} b, {THOUSAND} c, {THOUSAND} d"
    process = karez.start("sql", "--output", "tsv", "-e", f"select 'started'; insert overwrite table t {endless}")
    assert process.stdout.readline() == "started\n"
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert sql("select * from t") == [(1,)]


def test_a_closed_pipe_is_no_failure(karez):
    process = karez.start("sql", "--output", "csv", "-e", f"select a.n from {THOUSAND} a, {THOUSAND} b, {THOUSAND} c")
    assert process.stdout.readline() == "n\n"
    process.stdout.close()
    assert process.wait(30) == 0


def test_the_prompt_survives_errors_and_remembers(karez):
    def session(*steps):
        ours, theirs = pty.openpty()
        process = karez.start("sql", stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
        seen = b""
        for wanted, keys in steps:
            while wanted not in seen:
                assert select.select([ours], [], [], 30)[0], seen
                seen += os.read(ours, 4096)
            seen = seen.partition(wanted)[2]
            os.write(ours, keys)
        assert process.wait(30) == 0

    session(
        (b"default> ", b"selec;\r"),
        (b"expected a statement", b""),
        (b"default> ", b"select 6 *\r"),
        (b"       > ", b"7;\r"),
        (b"42", b""),
        (b"default> ", b"\x04"),
    )
    session((b"default> ", b"\x1b[A\r"), (b"42", b""), (b"default> ", b"exit;\r"))


def test_a_merge_join_keeps_a_constant_condition(sql):
    sql("create table t as select 1 n union all select 2")
    assert sql("set karez.join.merge=true; select count(*) from t a full join t b on a.n = b.n and 1 = 2") == [(4,)]
