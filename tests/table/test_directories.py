"""Folders of plain files."""

import duckdb
import pyarrow.dataset as ds
import pytest


@pytest.fixture
def out(karez):
    return karez.folder / "data" / "out"


@pytest.fixture
def load(karez, sqlite, out):
    """The command that imports a table of six rows into `out`."""
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT, region TEXT)")
    sqlite.insert("t", ((n, f"note {n}", ["a/b", "华东", None][n % 3]) for n in range(6)))
    return "import", sqlite.url, "t", "--to-dir", out


def lines(folder):
    return sorted(line for file in folder.rglob("part-*") for line in file.read_text().splitlines())


@pytest.mark.parametrize("layout", ["parquet", "orc"])
def test_hive_layout_after_a_merge(karez, sqlite, load, out, layout):
    options = ("--format", layout, "--partition-by", "region")
    karez(*load, *options)
    untouched = (out / "region=华东" / f"part-m-00000.{layout}").stat().st_ino
    sqlite.run("UPDATE t SET region = 'moved' WHERE id = 0")
    karez(*load, *options, "--mode", "merge")
    rows = ds.dataset(out, format=layout, partitioning="hive").to_table().sort_by("id").to_pylist()
    assert [tuple(row.values()) for row in rows] == sqlite.run("SELECT * FROM t ORDER BY id")
    assert (out / "region=华东" / f"part-m-00000.{layout}").stat().st_ino == untouched
    assert (out / "_SUCCESS").exists()
    assert [path.name for path in out.parent.iterdir()] == ["out"]


@pytest.mark.parametrize("layout", ["text", "csv", "avro"])
def test_a_reread_rewrites_nothing(karez, load, out, layout):
    karez(*load, "--format", layout)
    before = {path: path.stat().st_ino for path in out.glob("part-*")}
    karez(*load, "--format", layout, "--mode", "merge")
    assert {path: path.stat().st_ino for path in out.glob("part-*")} == before


def test_files_that_others_wrote_count(karez, load, out):
    out.mkdir(parents=True)
    (out / "part-m-00003").write_text("1\x01stale\x01x\n77\x01theirs\x01x\n")
    (out / ".part-m-00003.crc").write_text("stale")
    assert "already holds rows" in karez.fails(*load, "--format", "text")
    karez(*load, "--format", "text", "--mode", "merge")
    assert len(lines(out)) == 7 and "77\x01theirs\x01x" in lines(out) and "stale" not in str(lines(out))
    assert not list(out.glob(".*.crc"))


@pytest.mark.parametrize("line", ["oops\x01a\x01b", "77\x01a\x01b\x01a fourth field"])
def test_a_merge_does_not_rewrite_what_it_cannot_read(karez, load, out, line):
    out.mkdir(parents=True)
    (out / "part-m-00000").write_text(text := f"1\x01stale\x01x\n{line}\n")
    assert "part-m-00000" in karez.fails(*load, "--format", "text", "--mode", "merge")
    assert (out / "part-m-00000").read_text() == text


@pytest.mark.parametrize("layout, stored_as", [("text", "TEXTFILE"), ("parquet", "PARQUET")])
def test_compaction_keeps_columns_that_the_table_does_not_show(karez, load, out, layout, stored_as):
    for _ in range(2):
        karez(*load, "--format", layout, "--mode", "append")
    karez("sql", "-e", f"CREATE EXTERNAL TABLE narrow (id bigint, note string) STORED AS {stored_as} LOCATION '{out}'")
    assert "part-m-00000" in karez.fails("table", "compact", "narrow")
    assert karez.json("table", "compact", out)[0]["files_added"] == 1


def test_a_replace_removes_only_data(karez, load, out):
    karez(*load, "--format", "text")
    out.chmod(0o750)
    (out / "sub").mkdir()
    kept = [out / "sub" / "part-m-00000", out / "_notes", out / "thesis.txt"]
    for path in kept:
        path.write_text("mine")
    assert "thesis.txt, which no import seems to have written" in karez.fails(*load, "--mode", "replace")
    kept.pop().unlink()
    karez(*load, "--mode", "replace")
    assert [path.read_text() for path in kept] == ["mine", "mine"]
    assert [path.name for path in out.glob("part-*")] == ["part-m-00000.parquet"]
    assert out.stat().st_mode & 0o777 == 0o750


def test_formats_are_not_mixed(karez, load, out):
    karez(*load, "--format", "text")
    assert "holds text files, not avro" in karez.fails(*load, "--format", "avro", "--mode", "append")
    assert "another delimiter" in karez.fails(*load, "--format", "csv", "--mode", "append")
    karez(*load, "--format", "text", "--mode", "append")
    assert sorted(path.name for path in out.glob("part-*")) == ["part-m-00000", "part-m-00001"]


def test_an_empty_load_leaves_a_file_with_the_columns(karez, load, out):
    karez(*load, "--where", "id < 0")
    assert duckdb.read_parquet(f"{out}/*.parquet").columns == ["id", "note", "region"]


def test_a_link_to_the_folder_stays_a_link(karez, load, out):
    (real := karez.folder / "real").mkdir()
    out.parent.mkdir()
    out.symlink_to(real)
    karez(*load, "--format", "text")
    assert out.is_symlink() and len(lines(real)) == 6


def test_folders_that_are_not_for_plain_files(karez, sqlite, load):
    karez("import", sqlite.url, "t", "--to", "ods.t")
    for folder, cause in [
        (karez.path("ods.t"), "holds a Delta table"),
        (karez.path("ods.t") / "sub", "holds a Delta table"),
        (karez.warehouse, "holds the warehouse"),
        (karez.warehouse / "ods.db", "holds the warehouse"),
        (sqlite.path, "is a file"),
    ]:
        assert cause in karez.fails(*load[:-1], folder, "--mode", "replace")
    assert len(karez.rows("ods.t")) == 6
