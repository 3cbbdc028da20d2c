"""`resume`, `show`, `purge` and `odpscmd`."""

import json
import os
import signal
import subprocess
import time

import pytest

from support.serve import ACCESS

ROWS = 100_000


def interrupt(tunnel, how):
    """Stops an upload of 20 blocks once its log shows two."""
    tunnel.create("id INT, filler STRING")
    path = tunnel.file("x,bad\n" + "".join(f"{n},{n:0200}\n" for n in range(ROWS)))
    options = ["-bs", "1", "-t", "1", "-dbr", "true", "-sd", "elsewhere", *tunnel.extra]
    process = tunnel.karez.start("tunnel", "upload", path, "shop.t", *options)
    while not any("block 2:" in log.read_text() for log in tunnel.karez.folder.glob("elsewhere/sessions/*/log.txt")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)
    process.send_signal(how)
    assert process.wait() != 0 and tunnel.rows() == []
    assert [entry["status"] for entry in tunnel.karez.json("tunnel", "show", "history")] == ["resume"]
    return path


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_resume_sends_only_the_missing_blocks_and_only_once(tunnel, how):
    interrupt(tunnel, how)
    report = tunnel.karez.json("tunnel", "resume", "--force", cwd="/")
    assert 0 < report["blocks_sent"] <= report["blocks"] - 2
    assert (report["rows"], report["discarded"]) == (ROWS, 1)
    assert "can't be resumed" in tunnel.karez.fails("tunnel", "r", report["id"])
    assert tunnel.karez.duckdb("shop.t", "SELECT count(*), count(DISTINCT id) FROM t") == [(ROWS, ROWS)]


def test_resume_refuses_a_changed_file_even_with_its_old_size_and_date(local):
    path = interrupt(local, signal.SIGKILL)
    before = path.stat()
    with open(path, "r+b") as file:
        file.write(b"7")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has changed" in local.fails("resume")
    assert "no upload to resume" in local.fails("resume")
    assert local.rows() == []


def test_history_is_listed_and_purged_by_age(local):
    local.create("id INT")
    first, second = local.upload("1\n", "-sd", "elsewhere"), local.upload("2\n")
    assert [entry["id"] for entry in local("show", "history")] == [second["id"], first["id"]]
    assert len(local("show", "history", "-n", "1")) == 1
    assert "Loaded 1 row" in local("show", "log", first["id"])[-1]
    state = local.karez.folder / "elsewhere" / "sessions" / first["id"] / "session.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"started": "2020-01-01T00:00:00Z"}))
    assert [local("purge", *days)["purged"] for days in (["99999"], ["25"], [], ["0"])] == [0, 1, 0, 1]
    assert not state.parent.exists() and local("show", "history") == []


def test_odpscmd_runs_sql_and_tunnel_statements_by_its_configuration(tunnel):
    karez, folder = tunnel.karez, tunnel.karez.folder
    karez("project", "shop")
    config = "# comment\nproject_name = shop\nnull-indicator=NIL\ntunnel_endpoint=\n"
    environment = karez.env | dict.fromkeys(ACCESS, "")
    if tunnel.extra:
        config += "end_point={}/api\naccess_id={}\naccess_key={}\n".format(tunnel.extra[1], *ACCESS.values())
        environment["KAREZ_WAREHOUSE"] = str(folder / "unused")
    tunnel.file(config, "conf/odps_config.ini")
    (folder / "bin").mkdir()
    for name in ["odpscmd", "tunnel"]:
        (folder / "bin" / name).symlink_to(karez.binary)
    tunnel.file("1;it's\n2;NIL\n", "my file.txt")
    tunnel.file(
        """-- a comment; with a semicolon
        create table t (id bigint, name string comment 'a;\\'b') partitioned by (ds string);
        alter table t add partition (ds='1'); /* ; */
        tunnel upload "my file.txt" t/ds='1' -fd ";" --scan=true;
        set odps.sql.allow.fullscan=true;
        select id, name from t order by id""",
        "script.sql",
    )

    def run(program, *arguments):
        return subprocess.run(
            [folder / "bin" / program, *arguments], env=environment, cwd=folder, capture_output=True, text=True
        )

    result = run("odpscmd", "-f", "script.sql")
    assert "| it's |" in result.stdout and "| NULL |" in result.stdout, result.stderr
    instance = result.stderr.rsplit("ID = ")[-1].split()[0]
    assert run("odpscmd", "-e", rf"tunnel d instance://{instance} - -fd \t").stdout == "1\tit's\n2\tNIL\n"
    failed = run("odpscmd", "-e", "use default; select * from t; drop table shop.t;")
    assert failed.returncode == 1 and "default.t" in failed.stderr
    linked = run("tunnel", "download", "shop.t/ds=1", "out.txt", "--json", "--warehouse", karez.warehouse)
    assert json.loads(linked.stdout)["rows"] == 2
