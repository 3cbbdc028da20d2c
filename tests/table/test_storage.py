"""What lies on the disk: old formats, newer formats, damage and backups."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest

FIXTURE = Path(__file__).with_name("format-1")


def select(karez, sql):
    return karez("sql", "--output", "csv", "-e", sql).stdout.splitlines()[1:]


@pytest.fixture
def stored(karez):
    """A warehouse as the first release wrote it. It is never regenerated."""
    return shutil.copytree(FIXTURE, karez.warehouse)


def test_format_1_is_read_and_written(karez, stored):
    assert select(karez, "SELECT * FROM old.managed ORDER BY id") == ["1,changed,a"] + [
        f"{n},kept,a" for n in range(2, 9)
    ]
    assert select(karez, "SELECT * FROM old.seen") == ["1,plain,a"]
    assert len(karez.json("table", "show", "old.managed")["checkpoints"]) == 1
    for table, rows in ("old.managed", 9), ("old.plain", 2):
        karez("sql", "-e", f"INSERT INTO {table} PARTITION (ds = 'b') VALUES (9, 'new')")
        assert karez.json("table", "show", table)["rows"] == rows


@pytest.mark.parametrize(
    "file, sql",
    [
        (".database.json", "DESCRIBE DATABASE old"),
        ("plain.table.json", "SELECT * FROM old.plain"),
        ("plain/_karez/record.json", "SELECT * FROM old.plain"),
        ("seen.view.json", "SELECT * FROM old.seen"),
        ("managed/_karez/checkpoints-*.json", "TRUNCATE TABLE old.managed"),
    ],
)
def test_a_newer_format_is_refused(karez, stored, file, sql):
    for path in (stored / "old.db").glob(file):
        assert json.loads(path.read_text())["karez_format"] == 1
        path.write_text('{"karez_format": 2}')
    assert "written by a newer karez" in karez.fails("sql", "-e", sql)


def test_a_damaged_page_is_never_a_wrong_value(karez, sqlite):
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)")
    sqlite.insert("t", rows := [(n, random.Random(n).getrandbits(40)) for n in range(2000)])
    merge = ("import", sqlite.url, "t", "--to", "ods.t", "--mode", "merge", "--parallel", 1)
    karez(*merge)
    (file,) = karez.path("ods.t").glob("*.parquet")
    whole = file.read_bytes()
    for offset in range(1000, 7000, 1000):
        file.write_bytes(whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :])
        assert file.name in karez.fails(*merge)
        karez.fails("sql", "-e", "SELECT * FROM ods.t")
        with pytest.raises(Exception, match="ZSTD"):
            karez.rows("ods.t")
    file.write_bytes(whole[:-1])
    assert "is damaged" in karez.fails(*merge)
    file.unlink()
    assert "is missing" in karez.fails(*merge)
    karez("import", sqlite.url, "t", "--to", "ods.t", "--mode", "replace")
    assert karez.rows("ods.t") == rows


def test_a_damaged_deletion_vector_brings_no_row_back(karez, stored):
    (vector,) = (stored / "old.db" / "managed").glob("deletion_vector_*")
    whole = vector.read_bytes()
    vector.write_bytes(whole[:-6] + b"\x01" + whole[-5:])
    assert "deletion vector is damaged" in karez.fails("sql", "-e", "SELECT * FROM old.managed")


def test_a_backup_taken_while_loads_run_is_whole(karez, sqlite):
    """The two commands of docs/warehouse.md, with a load between them."""
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    load = ("import", sqlite.url, "t", "--to", "ods.t", "--cursor", "id")
    karez(*load)
    backup = karez.folder / "backup.tar"
    subprocess.run(f"tar -cf {backup} *.db/*/_delta_log", shell=True, cwd=karez.warehouse, check=True)
    sqlite.run("INSERT INTO t VALUES (2)")
    karez(*load)
    subprocess.run(f"tar -rf {backup} --exclude _delta_log .", shell=True, cwd=karez.warehouse, check=True)

    shutil.rmtree(karez.warehouse)
    karez.warehouse = karez.env["KAREZ_WAREHOUSE"] = karez.folder / "elsewhere"
    karez.warehouse.mkdir()
    subprocess.run(["tar", "-xf", backup], cwd=karez.warehouse, check=True)
    assert karez.rows("ods.t") == [(1,)]
    karez(*load)
    assert karez.rows("ods.t") == [(1,), (2,)]
