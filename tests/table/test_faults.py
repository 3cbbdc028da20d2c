"""A kill or a full disk at each system call that changes the disk, injected by strace."""

import itertools
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import polars
import pytest

CALLS = ["mkdir", "mkdirat", "write", "fsync", "linkat", "renameat2", "unlinkat"]
OLD = [(n, "old", f"r{n % 2}") for n in range(20)]
NEW = [(n, "new" if n < 2 else "old", f"r{n % 2}") for n in range(21)]


class Scene:
    """A table that holds OLD, and the command that brings it to NEW."""

    def __init__(self, karez, sqlite, kind, mode):
        self.karez, self.is_managed = karez, kind == "managed"
        self.folder = karez.path("ods.t") if self.is_managed else karez.warehouse / "plain" / "t"
        target = ("--to", "ods.t") if self.is_managed else ("--to-dir", self.folder)
        self.command = ("import", sqlite.url, "t", *target, "--partition-by", "region", "--parallel", 1, "--mode", mode)
        sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT, region TEXT)")
        sqlite.insert("t", OLD)
        karez(*self.command)
        sqlite.run("DELETE FROM t")
        sqlite.insert("t", NEW)
        self.saved = shutil.copytree(karez.warehouse, karez.folder / "saved")

    def reset(self):
        shutil.rmtree(self.karez.warehouse)
        shutil.copytree(self.saved, self.karez.warehouse)

    def traced(self, *options):
        trace = self.karez.folder / "trace"
        command = ["strace", "-f", "-qq", "-y", "-o", trace, *options, self.karez.binary, "--json", *self.command]
        result = subprocess.run(list(map(str, command)), env=self.karez.env, capture_output=True, text=True)
        return result, trace.read_text()

    def rows(self):
        if self.is_managed:
            return self.karez.polars("ods.t").sort("id").rows()
        return polars.read_parquet(f"{self.folder}/*/*.parquet", hive_partitioning=True).sort("id").rows()

    def faults(self, fault):
        """The result of a run with the fault at each call in turn."""
        for call in CALLS:
            for number in itertools.count(1):
                self.reset()
                result, trace = self.traced("-e", f"trace=?{call}", "-e", f"inject=?{call}:{fault}:when={number}")
                if "INJECTED" not in trace and "SIGKILL" not in trace:
                    break
                yield result


@pytest.fixture(params=itertools.product(["managed", "directory"], ["replace", "merge"]), ids="-".join)
def scene(karez, sqlite, request):
    return Scene(karez, sqlite, *request.param)


def test_a_kill_leaves_the_old_table_or_the_new(scene):
    outcomes = []
    for _ in scene.faults("signal=KILL"):
        outcomes.append(scene.rows())
        assert outcomes[-1] in (OLD, NEW)
        scene.karez(*scene.command)
        assert scene.rows() == NEW
        assert not list(scene.karez.warehouse.glob(".karez-staging/*"))
    assert OLD in outcomes and NEW in outcomes


def test_a_full_disk_is_reported_truly(scene):
    before, failures = sorted(path.relative_to(scene.saved) for path in scene.saved.rglob("*.*") if path.is_file()), 0
    for result in scene.faults("error=ENOSPC"):
        # The fault may also hit one of the two messages.
        message = result.stdout + result.stderr
        assert "panicked" not in message
        if result.returncode == 0 or "is published, but" in message:
            assert scene.rows() == NEW, result.stderr
        else:
            failures += 1
            assert "No space left on device" in message and scene.rows() == OLD, result.stderr
            warehouse = scene.karez.warehouse
            assert sorted(path.relative_to(warehouse) for path in warehouse.rglob("*.*") if path.is_file()) == before
    assert failures > 10


def test_all_is_on_disk_before_the_commit_names_it(scene):
    _, trace = scene.traced("-e", "trace=fsync,linkat,renameat2")
    calls = trace.splitlines()
    commit = next(n for n, call in enumerate(calls) if "RENAME_EXCHANGE" in call or "_delta_log/0" in call)

    def synced(calls):
        return {path for call in calls for path in re.findall(r"fsync\(\d+<(.*?)>", call)}

    links = [re.findall(r'"(.*?)"', call) for call in calls[: commit + 1] if "linkat(" in call]
    staged = [(source, name) for source, name in links if ".karez-staging" in source]
    assert len(staged) >= 2
    for source, name in staged:
        assert source in synced(calls[:commit])
        assert os.path.dirname(name) in synced(calls[commit:] if "_delta_log" in name else calls[:commit])
    assert str(scene.folder / "_delta_log" if scene.is_managed else scene.folder.parent) in synced(calls[commit:])


def test_racing_merges_and_upkeep_lose_nothing(karez, sqlite):
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)")
    sqlite.insert("t", ((n, "old") for n in range(240)))
    karez("sql", "-e", "CREATE DATABASE ods; CREATE TABLE ods.t (id bigint, note string)")
    karez("import", sqlite.url, "t", "--to", "ods.t", "--mode", "append")
    sqlite.run("UPDATE t SET note = 'new'")
    commands = []
    for n in range(12):
        commands.append(("import", sqlite.url, "t", "--to", "ods.t", "--mode", "merge", "--where", f"id % 12 = {n}"))
        commands.append([("table", "compact"), ("table", "vacuum", "--keep", "0", "--force")][n % 2])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda command: karez(*command), commands))
    assert karez.rows("ods.t") == [(n, "new") for n in range(240)]
