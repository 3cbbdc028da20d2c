"""Sqoop's spellings, and the mistakes of pasted scripts."""

import re
import subprocess

import pytest

from support.karez import ROOT
from support.servers import PASSWORD

PEOPLE = ["1,ann,2024-01-01 08:00:00.0", "2,null,2024-01-02 08:00:00.0", "3,,null"]


@pytest.mark.parametrize(
    "flags",
    [
        "--table people --target-dir out --m 4",
        "-table people -target-dir=out -m4",
        "--table=people --target-dir '\"out\"' --num-mappers=1 ''",
        "-D mapreduce.job.queuename=a -Dx=y -fs file:/// --table people --table other --target-dir out -m=2",
    ],
)
def test_spellings(sqoop, people, flags):
    log = sqoop(f"import {flags}").stderr
    assert sqoop.lines("out") == PEOPLE
    assert re.search(r"^\d\d/\d\d/\d\d \d\d:\d\d:\d\d INFO mapreduce.ImportJobBase: Retrieved 3 records.$", log, re.M)
    assert (sqoop.folder / "out" / "_SUCCESS").exists() and sqoop.parts("out")[0].name == "part-m-00000"


def test_options_file_password_file_and_link(sqoop, people, karez):
    (karez.folder / "secret").write_text(PASSWORD + "\n")
    login = "\n".join(sqoop.login()[:4])
    (karez.folder / "options").write_text(
        f"# nightly\n{login}\n\n--query\nSELECT id \\\n  FROM people WHERE $CONDITIONS\n--target-dir\n'o ut'\n"
    )
    (karez.folder / "sqoop-import").symlink_to(karez.binary)
    command = ["./sqoop-import", "--options-file", "options", "--password-file", f"file://{karez.folder}/secret"]
    subprocess.run(command, cwd=karez.folder, env=karez.env, check=True)
    assert sqoop.lines("o ut") == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--table people –-incremental append", "en dash"),
        ("--table people —m 1", "type it with two hyphens: --m"),
        ("--table people ' '", "space after the backslash after --table"),
        ("--table people ' #' a comment", "space after the backslash"),
        ("--table people '\r'", "Unix line endings"),
        ("--table people --hive import", "did you mean --hive-import?"),
        ("--table people --target_dir x", "did you mean --target-dir?"),
        ("--table people --export-dir x", "belongs to sqoop export"),
        ("--table --target-dir x", "Missing argument for option: --table"),
        ("--table people --target-dir ''", "--target-dir is empty"),
        ("--table people --as-sequencefile", "--as-sequencefile is not supported"),
        ("--table people --hbase-table t", "HBase"),
        ("--table people --compression-codec com.hadoop.compression.lzo.LzopCodec", "LzopCodec is not supported"),
        ("--table people --target-dir hdfs://namenode/x", "hdfs: paths are not supported"),
        ("--table people --fields-terminated-by '\\177'", "is not a character"),
        ("--table people -m 0", "-m must be"),
        ("--table people --map-column-java nmae=String", 'did you mean "name"'),
        ("--table people --append --delete-target-dir", "can't be used together"),
        ("--table people --incremental append", "--check-column is required"),
        ("--query 'SELECT * FROM people WHERE ' --target-dir x", r"write \$CONDITIONS"),
        ("--table people -- --where=id", "connector argument --where"),
        ("--table peple", 'did you mean "people"'),
    ],
)
def test_mistakes_are_named(sqoop, people, flags, message):
    log = sqoop.fails(f"import {flags}")
    assert message in log and " ERROR " in log and PASSWORD not in log
    assert not (sqoop.folder / "people").exists()


def test_a_password_split_by_the_shell_is_not_shown(karez):
    for rest in ["horse", "-horse"]:
        assert "horse" not in karez.fails("sqoop", "import", "--password", "correct", rest)


def test_idle_flags_are_named_once(sqoop, people):
    log = sqoop(
        "import -D yarn.x=1 --table people --direct --outdir /nowhere --bindir /nowhere --hive-overwrite"
    ).stderr
    for flags in ["--direct", "--outdir, --bindir", "-D yarn.x", "--hive-overwrite"]:
        assert len([line for line in log.splitlines() if "No effect" in line and flags in line]) == 1
    assert sqoop.lines("people") == PEOPLE


def test_help_version_and_the_manual(karez):
    assert "import-all-tables" in karez("sqoop", "help").stdout
    assert karez("sqoop", "help", "import").stdout == karez("sqoop", "import", "--help").stdout
    assert karez("sqoop", "version").stdout.startswith("Sqoop 1.4.7\n")
    assert "needs no server" in karez.fails("sqoop", "metastore")
    assert karez("sqoop", "help", "markdown").stdout == (ROOT / "docs" / "sqoop-flags.md").read_text()


def test_tools_that_only_ask(connect, any_server):
    sqoop = connect(any_server)
    any_server.run("CREATE TABLE t (id INT, s VARCHAR(30))", "CREATE VIEW v AS SELECT id FROM t")
    assert "2 row(s) updated." in sqoop("eval -e \"INSERT INTO t VALUES (1, 'a'), (2, NULL)\"").stderr
    rule, header, _, *rows, last = sqoop("eval --query 'SELECT * FROM t ORDER BY id'").stdout.splitlines()
    assert rule == last == "-" * 47 and header == f"| {'id':20} | {'s':20} | "
    assert [row.replace(" ", "") for row in rows] == ["|1|a|", "|2|(null)|"]
    assert sqoop("list-tables").stdout.split() == ["t", "v"]
    assert any_server.name in sqoop("list-databases").stdout.split()
    assert "nothing" in sqoop.fails("eval -e 'SELECT * FROM nothing'")


def test_postgres_schema(connect, postgres):
    postgres.run(
        "CREATE SCHEMA shop",
        "CREATE TABLE shop.t (id int, ok boolean, u uuid)",
        "INSERT INTO shop.t VALUES (1, true, NULL)",
    )
    sqoop = connect(postgres)
    sqoop("import --table t -- --schema shop")
    assert sqoop.lines("t") == ["1,true,null"]
