"""Incremental imports, saved jobs and the merge tool."""

import re
from contextlib import closing

import pyarrow.parquet
import pytest

from support.servers import PASSWORD

APPEND = "import --table t --incremental append --check-column id"
MERGE = "import --table t --incremental lastmodified --check-column u"


def last_value(result):
    return re.search(r"  --last-value (.*)", result.stderr)[1]


@pytest.fixture
def job(karez):
    def run(*words, **options):
        return karez("sqoop", "job", *words, **{"env": {"KAREZ_PASSWORD": PASSWORD}} | options)

    return run


def test_append_goes_on_from_the_printed_value(connect, any_database):
    sqoop = connect(any_database)
    any_database.run("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
    assert last_value(sqoop(f"{APPEND} --last-value 1")) == "3"
    assert "Retrieved 0 records." in sqoop(f"{APPEND} --last-value 3").stderr
    any_database.run("INSERT INTO t VALUES (4)")
    assert "doesn't add them again" in sqoop(f"{APPEND} --last-value 1").stderr
    assert [path.read_text() for path in sqoop.parts("t")] == ["2\n3\n", "4\n"]
    any_database.run("INSERT INTO t VALUES (5), (6)")
    sqoop(f"{APPEND} --last-value 5")
    assert sqoop.lines("t") == ["2", "3", "4", "6"]
    assert "no value of the cursor" in sqoop.fails(f"{APPEND} --last-value yesterday")


def test_append_starts_after_a_time_and_lastmodified_at_it(sqoop, mysql):
    mysql.run(
        "CREATE TABLE t (id INT, u DATETIME)",
        "INSERT INTO t VALUES (1, '2012-02-01 11:00:00'), (2, '2012-02-01 11:00:01')",
    )
    for mode, expected in [("append", ["2"]), ("lastmodified", ["1", "2"])]:
        sqoop(
            f"import --table t --columns id --target-dir {mode} --incremental {mode} --check-column u "
            "--last-value '2012-02-01 11:0:00'"
        )
        assert sqoop.lines(mode) == expected
    assert "--merge-key" in sqoop.fails(f"{MERGE} --columns id --target-dir lastmodified")


@pytest.mark.parametrize("layout", ["textfile", "parquetfile", "avrodatafile", "orcfile"])
def test_merge_rewrites_only_the_files_with_changed_keys(sqoop, mysql, layout):
    mysql.run("CREATE TABLE t (a INT, b VARCHAR(5), v INT, u DATETIME, PRIMARY KEY (a, b))")
    command = f"{MERGE} --merge-key a,b --as-{layout}"
    for a in (1, 2):
        mysql.run(f"INSERT INTO t VALUES ({a}, 'x', 0, NOW()), ({a}, 'y', 0, NOW())")
        sqoop(command)
    first, second = (path.stat().st_ino for path in sqoop.parts("t"))
    mysql.run("UPDATE t SET v = 7, b = 'Y', u = NOW() WHERE a = 2 AND b = 'y'")
    sqoop(command)
    kept = [path.stat().st_ino for path in sqoop.parts("t")]
    assert first in kept and second not in kept
    storage = {"textfile": "ROW FORMAT DELIMITED FIELDS TERMINATED BY ','", "avrodatafile": "STORED AS AVRO"}.get(
        layout, f"STORED AS {layout[:-4]}"
    )
    sqoop.sql(f"CREATE EXTERNAL TABLE t (a INT, b STRING, v INT) {storage} LOCATION '{sqoop.folder}/t'")
    assert sqoop.sql("SELECT * FROM t ORDER BY a, v, b") == [(1, "x", 0), (1, "y", 0), (2, "x", 0), (2, "Y", 7)]


def test_merge_into_files_that_sqoop_wrote(sqoop, mysql):
    mysql.run("CREATE TABLE t (id INT, ok TINYINT(1), u DATETIME)", "INSERT INTO t VALUES (2, 0, '2024-02-01')")
    (sqoop.folder / "t").mkdir()
    (sqoop.folder / "t" / "part-r-00000").write_text("1,null,2024-01-01 00:00:00.0\n2,true,2024-01-01 00:00:00.0\n")
    sqoop(f"{MERGE} --merge-key id --last-value 2024-01-15")
    assert sqoop.lines("t") == ["1,null,2024-01-01 00:00:00.0", "2,false,2024-02-01 00:00:00.0"]


def test_a_merge_that_fails_changes_nothing(sqoop, mysql):
    mysql.run("CREATE TABLE t (id INT, s TEXT, u DATETIME)", "INSERT INTO t VALUES (1, 'a', '2024-01-01')")
    sqoop(f"{MERGE} --merge-key id")
    mysql.run("UPDATE t SET s = 'a,b', u = '2024-02-01'", "INSERT INTO t VALUES (2, 'c', '2024-03-01')")
    sqoop.fails(f"{MERGE} --merge-key id --last-value 2024-01-01")
    assert sqoop.lines("t") == ["1,a,2024-01-01 00:00:00.0"]
    # The outage is longer than the script's window, and the change is not lost.
    mysql.run("UPDATE t SET s = 'b' WHERE id = 1")
    sqoop(f"{MERGE} --merge-key id --last-value 2024-02-28")
    assert sqoop.lines("t") == ["1,b,2024-02-01 00:00:00.0", "2,c,2024-03-01 00:00:00.0"]


@pytest.mark.parametrize("command", [f"{APPEND} --last-value 0", f"{MERGE} --merge-key id --last-value 2020-01-01"])
def test_overlapping_runs_store_each_row_once(sqoop, mysql, karez, command):
    mysql.run("CREATE TABLE t (id INT PRIMARY KEY, u DATETIME)")
    for first in (0, 3000):
        mysql.run(f"INSERT INTO t SELECT n + {first}, NOW() FROM {mysql.series(3000)}")
        for process in [karez.start(*sqoop.words(command)) for _ in range(3)]:
            assert process.wait() == 0, process.stderr.read()
    assert sorted(int(line.split(",")[0]) for line in sqoop.lines("t")) == list(range(1, 6001))


@pytest.mark.parametrize(
    "command",
    [APPEND, f"{MERGE} --merge-key id", f"{MERGE} --append", f"{MERGE} --merge-key id --hive-import --warehouse-dir ."],
)
def test_a_saved_job_catches_late_commits(connect, any_server, job, command):
    sqoop, moment = connect(any_server), "timestamp" if any_server.kind == "postgres" else "datetime"
    any_server.run(f"CREATE TABLE t (id INT PRIMARY KEY, u {moment})", "INSERT INTO t VALUES (1, NOW())")
    job("--create", "nightly", "--", *sqoop.words(command)[1:])
    job("--exec", "nightly")
    with closing(any_server.connect()) as slow:
        slow.cursor().execute("BEGIN")
        slow.cursor().execute("INSERT INTO t VALUES (2, NOW())")
        any_server.run("INSERT INTO t VALUES (3, NOW())")
        job("--exec", "nightly")
        slow.cursor().execute("COMMIT")
    job("--exec", "nightly")
    assert [line[0] for line in sqoop.lines("t")] == ["1", "2", "3"]


def test_the_life_of_a_job(sqoop, mysql, karez, job):
    mysql.run("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
    created = job("--create", "a/b", "--", *sqoop.words(f"{APPEND} --last-value 1", f"?password={PASSWORD}")[1:])
    assert "password is not saved" in created.stderr
    assert "already exists" in karez.fails("sqoop", "job", "--create", "a/b", "--", "list-tables")
    assert "KAREZ_PASSWORD" in karez.fails("sqoop", "job", "--exec", "a/b", start_new_session=True)
    job("--exec", "a/b", "--", "--password", PASSWORD, env={}, cwd=karez.warehouse)
    # An empty table doesn't erase the last value.
    mysql.run("DELETE FROM t")
    job("--exec", "a/b")
    assert "\nincremental.last.value = 3\n" in job("--show", "a/b").stdout
    mysql.run("INSERT INTO t VALUES (1), (2), (3), (4)")
    job("--exec", "a/b")
    mysql.run("INSERT INTO t VALUES (5)")
    job("--exec", "a/b", "--", "--target-dir", "tuesday")
    assert (sqoop.lines("t"), sqoop.lines("tuesday")) == (["2", "3", "4"], ["5"])
    assert not [path for path in karez.folder.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]
    assert job("--list").stdout == "Available jobs:\n  a/b\n"
    job("--delete", "a/b")
    assert "No such job" in karez.fails("sqoop", "job", "--exec", "a/b")


def test_the_merge_tool(sqoop, people, karez):
    merge = ["sqoop", "merge", "--merge-key", "id", "--class-name", "com.shop.People", "--jar-file", "People.jar"]
    for name, text in [("old", "1|a|null\n2|b|null\n"), ("new", "2|c|null\n3|null|null\n")]:
        (sqoop.folder / name).mkdir()
        (sqoop.folder / name / "part-m-00000").write_text(text)
    assert "sqoop codegen" in karez.fails(*merge, "--onto", "old", "--new-data", "new", "--target-dir", "both")
    sqoop("codegen --table people --class-name People --fields-terminated-by '|' --bindir .")
    karez(*merge, "--onto", "old", "--new-data", "new", "--target-dir", "both")
    assert sqoop.lines("both") == ["1|a|null", "2|c|null", "3|null|null"]
    assert "already exists" in karez.fails(*merge, "--onto", "old", "--new-data", "new", "--target-dir", "both")

    sqoop("import --table people --as-parquetfile --target-dir first")
    people.run("UPDATE people SET name = 'bo' WHERE id = 2")
    sqoop("import --table people --as-parquetfile --target-dir second --where 'id = 2'")
    karez(*merge, "--onto", "first", "--new-data", "second", "--target-dir", "third")
    assert pyarrow.parquet.read_table(sqoop.parts("third")).sort_by("id")["name"].to_pylist() == ["ann", "bo", ""]


@pytest.mark.parametrize(
    "cursor", ["append --check-column id", "append --check-column u", "lastmodified --check-column u"]
)
def test_a_job_that_fills_a_partition_a_day_stores_each_row_once(sqoop, mysql, job, cursor):
    mysql.run("CREATE TABLE t (id INT PRIMARY KEY, u DATETIME)", "INSERT INTO t VALUES (1, NOW())")
    command = f"import --table t --hive-import --hive-overwrite --hive-partition-key ds --incremental {cursor}"
    job("--create", "daily", "--", *sqoop.words(f"{command} --hive-partition-value none")[1:])
    job("--exec", "daily", "--", "--hive-partition-value", "mon")
    with closing(mysql.connect()) as slow:
        slow.cursor().execute("BEGIN")
        slow.cursor().execute("INSERT INTO t VALUES (2, NOW())")
        mysql.run("INSERT INTO t VALUES (3, NOW())")
        job("--exec", "daily", "--", "--hive-partition-value", "tue")
        slow.cursor().execute("COMMIT")
    job("--exec", "daily", "--", "--hive-partition-value", "wed")
    assert sqoop.sql("SELECT id, ds FROM t ORDER BY id") == [(1, "mon"), (2, "wed"), (3, "tue")]
