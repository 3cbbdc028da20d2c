"""The service's promises: keys, whole blocks, one commit, pinned snapshots, and all of it across a kill."""

import contextlib
import io
import random
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from odps import ODPS, errors, types
from odps.models import Record
from odps.tunnel import TableTunnel
from odps.tunnel.io.writer import BaseRecordWriter

from support.serve import ACCESS, Served

SCHEMA = types.OdpsSchema.from_lists(["id"], ["bigint"])


def body(ids):
    writer = BaseRecordWriter(SCHEMA, out := io.BytesIO())
    for n in ids:
        writer.write(Record(schema=SCHEMA, values=[n]))
    writer.close()
    return out.getvalue()


def call(odps, method, content=None, headers=None, table="t", **parameters):
    """One request, signed by pyodps and never retried."""
    url = f"{odps.endpoint}/projects/shop/tables/{table}"
    request = requests.Request(method, url, params=parameters, data=content, headers=headers).prepare()
    odps.account.sign_request(request, odps.endpoint)
    with requests.Session() as session:
        return session.send(request, timeout=60)


def begin(odps, **parameters):
    return call(odps, "POST", uploads="", **parameters).json()["UploadID"]


def ids(karez):
    return [n for (n,) in karez.rows("shop.t")]


@pytest.fixture
def table(odps):
    return odps.create_table("t", "id bigint")


def test_keys_are_required_limited_and_revocable(table, odps, server, karez):
    def client(*rights):
        key = karez.json("key", "create", *rights)
        return ODPS(key["id"], key["key"], "shop", endpoint=server.url)

    assert requests.get(f"{server.url}/projects/shop/tables/t").status_code == 401
    assert call(ODPS("tester", "wrong", "shop", endpoint=server.url), "GET").status_code == 401
    assert call(odps, "GET", headers={"Date": "Sat, 01 Jan 2000 00:00:00 GMT"}).status_code == 401
    karez("project", "other")
    reader, outsider = client("--read-only", "--project", "SHOP"), client("--project", "other")
    assert list(reader.read_table("t")) == [] and reader.execute_sql("select * from t").is_successful()
    assert call(reader, "POST", uploads="").json()["Code"] == "NoPermission"
    assert call(reader, "POST", uploadid=begin(odps)).status_code == 403
    assert call(outsider, "POST", downloads="").status_code == 403
    for who, project, sql in [
        (reader, "shop", "drop table t"),
        (reader, "shop", "insert into t values (1)"),
        (outsider, "other", "select * from shop.t"),
    ]:
        with pytest.raises(errors.NoPermission):
            who.execute_sql(sql, project=project)
    with pytest.raises(errors.NoPermission):
        reader.get_instance(odps.execute_sql("select 1").id).get_task_results()
    karez("key", "revoke", reader.account.access_id)
    assert call(reader, "GET").status_code == 401
    assert outsider.account.secret_access_key not in karez("key", "list", "--json").stdout + server.log.read_text()
    assert [path.stat().st_mode & 0o777 for path in karez.warehouse.rglob("KZ*")] == [0o600]


def test_remote_sql_reaches_only_the_configured_roots(karez):
    karez("project", "shop")
    for folder in ["open", "closed"]:
        (karez.folder / folder).mkdir()
        (karez.folder / folder / "rows.txt").write_text("7\n")
    (karez.folder / "open" / "link").symlink_to(karez.folder / "closed")
    odps = ODPS(*ACCESS.values(), "shop", endpoint=Served(karez, "--allow-root", "open").url)
    odps.execute_sql("create table t (id bigint) stored as textfile")
    for path in [
        karez.folder / "closed",
        karez.folder / "open/../closed",
        karez.folder / "open/link",
        karez.warehouse / "_karez",
    ]:
        for sql in [
            f"create external table e (id bigint) location '{path}'",
            f"load data local inpath '{path}' into table t",
        ]:
            with pytest.raises(errors.NoPermission):
                odps.execute_sql(sql)
    with pytest.raises(errors.ODPSError):
        odps.execute_sql("select '${env:KAREZ_ACCESS_KEY}'")
    odps.execute_sql(f"load data local inpath '{karez.folder}/open/rows.txt' into table t")
    assert [record[0] for record in odps.read_table("t")] == [7]


def test_tls_is_served_and_verified(local):
    karez, subject = local.karez, ["-subj", "/CN=karez", "-addext", "subjectAltName=IP:127.0.0.1"]
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(
        [*make, *subject, "-addext", "basicConstraints=CA:FALSE"], cwd=karez.folder, check=True, capture_output=True
    )
    local.create("id INT")
    url = Served(karez, "--tls-cert", "cert.pem", "--tls-key", "key.pem").url
    assert url.startswith("https://127.0.0.1:") and "SSL_CERT_FILE" in local.refuses("1\n", "-te", url)
    local("upload", "in.txt", "shop.t", "-te", url, env={"SSL_CERT_FILE": karez.folder / "cert.pem"})
    assert local.rows() == [(1,)]


def test_a_cut_or_corrupt_body_leaves_the_earlier_block(table, odps, karez):
    session, good = begin(odps), body([1, 2, 3])
    put = lambda data, block=0, **more: call(odps, "PUT", data, uploadid=session, blockid=block, **more)  # noqa: E731
    assert put(body([9])).ok and put(good).ok
    flipped = good[:1] + bytes([good[1] ^ 2]) + good[2:]
    for bad in [b"", good[:-1], good[: good.index(b"\xf0\xff\xff\x7f")], flipped, good + good, b"\xff" * 3_000_000]:
        assert put(bad).json()["Code"] == "MalformedDataStream"
    assert put(b"x\x9c", headers={"Content-Encoding": "deflate"}, arrow="").json()["Code"] == "MalformedDataStream"
    assert put(good, headers={"Content-Encoding": "br"}).status_code == 400
    assert put(good, block=20_000).json()["Code"] == "InvalidBlockID"
    assert call(odps, "POST", uploadid=session, table="other").json()["Code"] == "InvalidResourceSpec"
    assert call(odps, "POST", uploadid=session).json()["Status"] == "closed"
    assert put(good, block=1).json()["Code"] == "StatusConflict"
    assert ids(karez) == [1, 2, 3]


def test_sessions_outlive_restarts_and_vacuum_and_then_expire(table, odps, server, karez):
    odps.write_table("t", [[1], [2]])
    download, result = TableTunnel(odps).create_download_session("t"), odps.execute_sql("select sum(id) from t")
    overwrite, forgotten = begin(odps, overwrite="true"), begin(odps)
    for session, n in [(overwrite, 3), (forgotten, 4)]:
        assert call(odps, "PUT", body([n]), uploadid=session, blockid=0).ok
    odps.write_table("t", [[5]])
    karez("table", "vacuum", "shop.t")
    server.restart()
    assert call(odps, "POST", uploadid=overwrite).ok and ids(karez) == [3]
    karez("table", "vacuum", "shop.t")
    assert [record[0] for record in download.open_record_reader(0, download.count)] == [1, 2]
    assert [record[0] for record in result.open_reader()] == [3]
    assert call(odps, "GET", data="", downloadid=download.id, rowrange="(3,1)").json()["Code"] == "InvalidRowRange"

    with contextlib.closing(sqlite3.connect(karez.warehouse / "_karez/tunnel/sessions.db")) as ledger, ledger:
        ledger.execute("UPDATE sessions SET expires = expires - 24 * 3600")
    assert call(odps, "GET", uploadid=forgotten).json()["Status"] == "expired"
    assert call(odps, "POST", uploadid=forgotten).status_code == 409
    assert call(odps, "GET", data="", downloadid=download.id).status_code == 409
    server.restart()
    deadline = time.monotonic() + 20
    while list(karez.warehouse.rglob(".karez-staging/*")):
        assert time.monotonic() < deadline
    assert ids(karez) == [3]


def test_a_session_does_not_land_in_a_table_made_after_it(table, odps, karez):
    session = begin(odps)
    call(odps, "PUT", body([1]), uploadid=session, blockid=0)
    table.drop()
    odps.create_table("t", "id bigint")
    assert "dropped" in call(odps, "POST", uploadid=session).json()["Message"]
    assert ids(karez) == []


def test_64_writers_and_kills_mid_block_and_mid_commit_leave_each_row_once(table, odps, server, karez):
    writers, blocks, rows = 64, 2, 200
    shared, chance = begin(odps), random.Random(1)
    reached = {"block": threading.Semaphore(0), "commit": threading.Semaphore(0)}
    broken = dict.fromkeys(reached, 0)

    def until_done(phase, send):
        while True:
            with contextlib.suppress(requests.RequestException):
                response = send()
                assert response.ok, response.text
                return response
            broken[phase] += 1
            time.sleep(0.2)

    def halves(data):
        yield data[: len(data) // 2]
        reached["block"].release()
        time.sleep(0.05)
        yield data[len(data) // 2 :]

    def write(writer):
        """Even writers share one session, and odd ones have their own."""
        session = (
            until_done("block", lambda: call(odps, "POST", uploads="")).json()["UploadID"] if writer % 2 else shared
        )
        for block in range(writer * blocks, (writer + 1) * blocks):
            data = body(range(block * rows, (block + 1) * rows))
            until_done("block", lambda: call(odps, "PUT", halves(data), uploadid=session, blockid=block))  # noqa: B023
        return session

    def commit(session):
        until_done("commit", lambda: call(odps, "POST", uploadid=session))
        reached["commit"].release()

    def under_kills(phase, work, items, steps, kills):
        with ThreadPoolExecutor(writers) as pool:
            results = pool.map(work, items)
            for _ in range(kills):
                assert all(reached[phase].acquire(timeout=60) for _ in range(steps))
                time.sleep(chance.random() / 50)
                server.restart()
                assert len(landed := ids(karez)) == len(set(landed)) and len(landed) % (blocks * rows) == 0
            return list(results)

    sessions = under_kills("block", write, range(writers), steps=30, kills=3)
    assert ids(karez) == []
    under_kills("commit", commit, sessions, steps=2, kills=6)
    assert ids(karez) == list(range(writers * blocks * rows))
    assert broken["block"] and broken["commit"]


def test_a_commit_whose_end_was_not_recorded_is_not_made_twice(table, odps, server, karez):
    session = begin(odps)
    call(odps, "PUT", body([1]), uploadid=session, blockid=0)
    assert call(odps, "POST", uploadid=session).ok
    server.kill()
    with contextlib.closing(sqlite3.connect(karez.warehouse / "_karez/tunnel/sessions.db")) as ledger, ledger:
        ledger.execute("UPDATE sessions SET status = 'closing' WHERE id = ?", [session])
    server.start()
    assert call(odps, "POST", uploadid=session).json()["Status"] == "closed"
    assert ids(karez) == [1]


def test_a_download_that_fails_midway_never_looks_complete(odps, local):
    local.create("filler STRING, at DATETIME")
    local.upload(f"{'x' * 100},2027-01-01\n" * 30_000 + "last,1986-05-04 02:30:00\n")
    download = TableTunnel(odps).create_download_session("t")
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        call(odps, "GET", data="", downloadid=download.id)
    with pytest.raises(errors.ODPSError, match="skipped 1986-05-04"):
        list(download.open_record_reader(0, download.count))
