"""`verify` names every difference, and `--repair` mends it."""

import json
import random
import threading
import time

import pytest

from support.traffic import repeating


def verdict(karez, database, *options):
    result = karez.run("--json", "verify", database.url, "t", "--to", "ods.t", *options)
    found = json.loads(result.stdout)
    assert "error" not in found, found
    assert (result.returncode == 0) == (found["equal"] or "--repair" in options)
    return [found[kind]["keys"] for kind in ("missing", "extra", "differing")]


def test_each_kind_of_difference_is_named_and_mended(karez, any_database):
    any_database.run("CREATE TABLE t (a int, b varchar(9), v varchar(9), PRIMARY KEY (a, b))")
    any_database.insert("t", [(n, "k", "") for n in range(1000)])
    karez("import", any_database.url, "t", "--to", "ods.t")
    assert verdict(karez, any_database) == [[], [], []]
    any_database.run(
        "DELETE FROM t WHERE a = 2", "UPDATE t SET v = NULL WHERE a = 3", "INSERT INTO t VALUES (1, 'new', 'x')"
    )
    karez("import", any_database.url, "--query", "SELECT * FROM t", "--to", "ods.right")
    assert verdict(karez, any_database) == [["a=1, b=new"], ["a=2, b=k"], ["a=3, b=k"]]
    verdict(karez, any_database, "--repair")
    assert karez.rows("ods.t") == karez.rows("ods.right")
    assert verdict(karez, any_database) == [[], [], []]


def test_the_imports_own_filter_columns_and_partitions_apply(karez, sqlite):
    sqlite.run("CREATE TABLE t (id int PRIMARY KEY, v text, secret text)")
    sqlite.insert("t", [(n, "a", "s") for n in range(10)])
    for day in ("ds=1", "ds=2"):
        options = (
            "--where",
            "id > 4",
            "--exclude-columns",
            "secret",
            "--partition-by",
            "odd=id % 2",
            "--partition",
            day,
        )
        karez("import", sqlite.url, "t", "--to", "ods.t", *options)
    sqlite.run("UPDATE t SET secret = 'x'", "DELETE FROM t WHERE id IN (1, 9)")
    assert "--partition ds=" in karez.fails("verify", sqlite.url, "t", "--to", "ods.t")
    assert "can't repair" in karez.fails(
        "verify", sqlite.url, "t", "--to", "ods.t/ds=2", "--where", "id = 5", "--repair"
    )
    assert verdict(karez, sqlite, "--partition", "ds=2", "--repair") == [[], ["id=9"], []]
    assert karez.duckdb("ods.t", "SELECT ds, count(*) FROM t GROUP BY 1 ORDER BY 1") == [("1", 5), ("2", 4)]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_doubled_rows(karez, sqlite, key):
    sqlite.run(f"CREATE TABLE t (id int {key})", "INSERT INTO t VALUES (1), (2)")
    for _ in range(2):
        karez("import", sqlite.url, "t", "--to", "ods.t", "--mode", "append")
    assert verdict(karez, sqlite, "--repair") == [[], ["id=1", "id=2"], []]
    assert karez.rows("ods.t") == [(1,), (2,)]


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_repair_keeps_the_cursor_in_step(karez, sqlite, mode):
    sqlite.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
    command = ("import", sqlite.url, "t", "--to", "ods.t", "--cursor", "id", "--mode", mode)
    karez(*command)
    sqlite.run("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3)")
    verdict(karez, sqlite, "--repair")
    sqlite.run("INSERT INTO t VALUES (4)")
    assert karez.json(*command)["cursor"]["from"] is not None
    assert karez.rows("ods.t") == [(2,), (3,), (4,)]


@pytest.mark.parametrize("style", ["merge by time", "append by id"])
def test_soak(karez, any_database, style):
    """Writers with long transactions, syncs that race, and syncs killed at random points."""
    database, r, merges = any_database, random.Random(11), style == "merge by time"
    serial, moment, now = {
        "postgres": ("serial", "timestamp", "LOCALTIMESTAMP"),
        "sqlite": ("integer", "datetime", "datetime('now')"),
    }.get(database.kind, ("int AUTO_INCREMENT", "datetime", "NOW()"))
    database.run(f"CREATE TABLE t (id {serial} PRIMARY KEY, v int, u {moment})")
    options = ("--cursor", "u") if merges else ("--cursor", "id", "--mode", "append")
    command = ("import", database.url_with_rights(), "t", "--to", "ods.t", *options)
    own = threading.local()

    def write(cursor):
        # Each thread changes only its own rows, so that writers never wait for each other.
        mine = own.__dict__.setdefault("ids", [])
        cursor.execute("BEGIN")
        returning = " RETURNING id" if database.kind == "postgres" else ""
        cursor.execute(f"INSERT INTO t (v, u) VALUES (0, {now}){returning}")
        mine.append(cursor.fetchone()[0] if returning else cursor.lastrowid)
        if merges:
            cursor.execute(f"UPDATE t SET v = v + 1, u = {now} WHERE id = {r.choice(mine)}")
        time.sleep(r.choice([0, 0, 0, 0.01, 0.4]))
        cursor.execute(r.choice(["COMMIT"] * 9 + ["ROLLBACK"]))
        time.sleep(0.005)

    with repeating(database, write, threads=1 if database.kind == "sqlite" else 3):
        for _ in range(12):
            victim, survivor = karez.start(*command), karez.start(*command)
            time.sleep(r.random() * 0.15)
            victim.kill()
            assert survivor.wait() == 0, survivor.stderr.read()
    karez(*command)
    assert verdict(karez, database) == [[], [], []]
    assert (
        karez.duckdb("ods.t", "SELECT id, v FROM t ORDER BY id")
        == database.run("SELECT id, v FROM t ORDER BY id")
        != []
    )
