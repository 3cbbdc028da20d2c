"""`karez init` and `karez table`."""

import json
import os
import time

import pytest

UNNAMED = {"KAREZ_WAREHOUSE": None}
DAY_MS = 86_400_000


@pytest.fixture
def load(karez, sqlite):
    """Imports one row that holds the note."""
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)", "INSERT INTO t VALUES (1, '')")

    def load(note, *options, **settings):
        sqlite.run(f"UPDATE t SET note = '{note}'")
        return karez("import", sqlite.url, "t", "--to", "ods.t", *options, **settings)

    return load


def age(karez, table, days):
    """Moves all that has happened to a table into the past."""
    for entry in (karez.path(table) / "_delta_log").glob("*.json"):
        actions = [json.loads(line) for line in entry.read_text().splitlines()]
        for action in actions:
            if info := action.get("commitInfo"):
                info["timestamp"] -= days * DAY_MS
                info["karez"]["time"] = time.strftime("%FT%TZ", time.gmtime(info["timestamp"] / 1000))
            if add := action.get("add"):
                add["modificationTime"] -= days * DAY_MS
        entry.write_text("".join(json.dumps(action, separators=",:") + "\n" for action in actions))
    for path in karez.path(table).rglob("*"):
        os.utime(path, (0, path.stat().st_mtime - days * 86_400))


def test_the_first_project_is_the_default_and_the_nearest_one_wins(karez, load):
    first, second = (karez.json("init", name, "--timezone", "Asia/Shanghai", env=UNNAMED) for name in ("one", "two"))
    assert (first["default"], second["default"]) == (True, False)
    (inner := karez.folder / "two" / "sql").mkdir()
    for folder, project in [(karez.folder, first), (inner, second)]:
        result = load("a", env=UNNAMED, cwd=folder)
        assert project["warehouse"] in result.stdout + result.stderr
        assert karez.json("table", "list", "--warehouse", project["warehouse"])[0]["table"] == "ods.t"
    assert "already exists" in karez.fails("init", "one", env=UNNAMED)
    assert "Mars" in karez.fails("init", "three", "--timezone", "Mars", env=UNNAMED)
    (karez.folder / "one").rename(karez.folder / "moved")
    assert "is gone" in karez.fails("table", "list", env=UNNAMED)


def test_init_leaves_a_default_that_is_in_use(karez, load):
    load("a", env=UNNAMED)
    assert not karez.json("init", "project", env=UNNAMED)["default"]
    assert len(karez.json("table", "list", env=UNNAMED)) == 1


def test_list_show_and_history(karez, load):
    load("a", "--partition", "ds=1")
    load("b", "--partition", "ds=2")
    assert karez("table", "list").stdout.splitlines()[1].split()[:3] == ["ods.t", "managed", "2"]
    shown = karez.json("table", "show", "ODS.T/ds=2")
    assert [(column["name"], column["type"]) for column in shown["columns"]] == [
        ("id", "bigint"),
        ("note", "string"),
        ("ds", "string"),
    ]
    assert (shown["key"], shown["rows"], [it["partition"] for it in shown["partitions"]]) == (["id"], 1, ["ds=2"])
    assert "ds=2" in karez("table", "show", "ods.t").stdout
    assert [(it["version"], it["partition"]) for it in karez.json("table", "history", "ods.t")] == [
        (1, "ds=2"),
        (0, "ds=1"),
    ]
    assert "did you mean ods.t" in karez.fails("table", "show", "odd.t")
    assert "no partition ds=3" in karez.fails("table", "show", "ods.t/ds=3")
    assert "partitioned by ds, not by day" in karez.fails("table", "show", "ods.t/day=1")
    assert "no database dws" in karez.fails("table", "list", "dws")


def test_a_damaged_table_does_not_hide_the_others(karez, sqlite, load):
    load("a")
    karez("import", sqlite.url, "t", "--to", "ods.u")
    next(karez.path("ods.t").glob("_delta_log/*.json")).write_text('{"add":')
    result = karez.run("table", "list")
    assert result.returncode == 1 and "ods.u" in result.stdout and "is damaged" in result.stderr


def test_restore_a_partition_or_the_table(karez, load):
    for note, day in [("good", 1), ("bad", 1), ("later", 2)]:
        load(note, "--partition", f"ds={day}")
    karez("table", "restore", "ods.t/ds=1", "--previous")
    assert karez.rows("ods.t") == [(1, "good", "1"), (1, "later", "2")]
    karez("table", "restore", "ods.t", "--version", 1)
    assert karez.rows("ods.t") == [(1, "bad", "1")]
    assert "its versions are 0 to 4" in karez.fails("table", "restore", "ods.t", "--version", 9)
    assert "--version" in karez.fails("table", "restore", "ods.t")


def test_a_checkpoint_is_shown_and_reset(karez, load):
    load("a", "--cursor", "id")
    assert "id" in json.dumps(karez.json("table", "show", "ods.t")["checkpoints"][0]["state"])
    assert [karez.json("table", "reset-checkpoint", "ods.t")["reset"] for _ in range(2)] == [True, False]
    load("b", "--cursor", "id")
    assert karez.rows("ods.t") == [(1, "b")]


def test_compaction_changes_no_row_and_is_not_what_restore_undoes(karez, load):
    for note in "abc":
        load(note, "--mode", "append")
    assert karez.json("table", "compact", "ods.t") == [
        {"version": 3, "files_removed": 3, "files_added": 1, "table": "ods.t"}
    ]
    assert karez.rows("ods.t") == [(1, "a"), (1, "b"), (1, "c")]
    karez("table", "restore", "ods.t", "--previous")
    assert karez.rows("ods.t") == [(1, "a"), (1, "b")]


def test_vacuum_keeps_a_week_of_versions(karez, load):
    for note in "ab":
        load(note, "--mode", "replace")
    (mine := karez.path("ods.t") / "notes.txt").write_text("mine")
    age(karez, "ods.t", 10)
    load("c", "--mode", "replace")
    assert "--force" in karez.fails("table", "vacuum", "--keep", "1h")
    for options in ["--dry-run"], []:
        (vacuumed,) = karez.json("table", "vacuum", *options)
        assert (vacuumed["files"], vacuumed["oldest_version"]) == (1, 1)
    assert "a vacuum has removed" in karez.fails("table", "restore", "ods.t", "--version", 0)
    karez("table", "restore", "ods.t", "--version", 1)
    assert karez.rows("ods.t") == [(1, "b")] and mine.exists()


def test_partitions_expire_and_compaction_does_not_renew_them(karez, load):
    for note in "ab":
        load(note, "--partition", "ds=1", "--mode", "append", "--lifecycle", 30)
    age(karez, "ods.t", 31)
    load("c", "--partition", "ds=2")
    karez("table", "compact")
    assert "dropped expired partition ds=1" in karez("table", "vacuum").stdout
    assert karez.rows("ods.t") == [(1, "c", "2")]
