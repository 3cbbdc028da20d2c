"""TLS, passwords, and what a failed login says."""

import socket
from pathlib import Path

import pytest


def query(karez, url, sql="SELECT 1 AS one", *options, **more):
    karez("import", url, "--query", sql, "--to", "ods.t", "--mode", "replace", *options, **more)
    return karez.rows("ods.t")[0][0]


def is_encrypted(karez, database, url):
    if database.kind == "postgres":
        return query(karez, url, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    schema = "information_schema" if database.kind == "mariadb" else "performance_schema"
    return bool(
        query(karez, url, f"SELECT variable_value AS v FROM {schema}.session_status WHERE variable_name = 'Ssl_cipher'")
    )


def test_tls_modes(karez, any_server):
    url, authority = any_server.url, f"sslrootcert={any_server.server.authority}"
    by_name = url.replace("127.0.0.1", "localhost")
    assert not is_encrypted(karez, any_server, f"{url}?sslmode=disable")
    for encrypted in (
        url,
        f"{url}?sslmode=require",
        f"{url}?sslmode=verify-ca&{authority}",
        f"{by_name}?sslmode=verify-full&{authority}",
    ):
        assert is_encrypted(karez, any_server, encrypted), encrypted
    for refused in (
        f"{url}?sslmode=verify-full&{authority}",
        f"{by_name}?sslmode=verify-ca",
        f"{url}?ssl-mode=VERIFY_IDENTITY",
    ):
        assert "TLS handshake failed" in karez.fails("import", refused, "t", "--to", "ods.t")


def test_tls_that_is_too_old_is_never_dropped_when_required(karez, mysql57):
    assert query(karez, mysql57.url) == 1
    assert "TLS 1.2" in karez.fails("import", mysql57.url + "?sslmode=require", "t", "--to", "ods.t")


def test_client_certificate(karez, any_mysql):
    url, folder = any_mysql.url_with_rights(), Path(any_mysql.server.folder)
    any_mysql.run(f"ALTER USER {url.split('/')[2].split(':')[0]} REQUIRE X509")
    assert "denied" in karez.fails("import", url, "t", "--to", "ods.t")
    assert query(karez, f"{url}?sslcert={folder}/client.pem&sslkey={folder}/client.key") == 1


@pytest.mark.parametrize("plugin", ["caching_sha2_password", "mysql_native_password", "sha256_password"])
@pytest.mark.parametrize("mode", ["disable", "require"])
def test_mysql_password_plugins(karez, mysql, plugin, mode):
    url = mysql.url_with_rights()
    mysql.run(f"ALTER USER {url.split('/')[2].split(':')[0]} IDENTIFIED WITH {plugin} BY 'pw'")
    # The second login meets the server's cache.
    assert [query(karez, f"{url}?sslmode={mode}") for _ in range(2)] == [1, 1]


def test_where_a_password_may_come_from(karez, any_server):
    url = any_server.url.replace(":s3cret-Pw", "")
    (karez.folder / "password").write_bytes(b"s3cret-Pw\r\n")
    assert "password" in karez.fails("import", url, "t", "--to", "ods.t")
    assert query(karez, url, "SELECT 1 AS one", "--password-file", "password") == 1
    assert query(karez, url, env={"KAREZ_PASSWORD": "s3cret-Pw"}) == 1
    assert query(karez, "env:SOURCE", env={"SOURCE": any_server.url}) == 1
    assert query(karez, f"jdbc:{url}?password=s3cret-Pw") == 1


def test_a_password_reaches_no_output_and_no_file(karez, any_server):
    any_server.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    url, said = any_server.url, ""
    for arguments in (
        [url, "t", "--cursor", "id"],
        [url, "t", "--cursor", "id", "--dry-run", "--json"],
        [url.replace("karez:", "nobody:"), "t"],
        [url + "?bogus=1", "t"],
        [url.replace("127.0.0.1:", "127.0.0.1:x"), "t"],
        [url.replace("://", ":/"), "t"],
        ["oracle" + url[url.index(":") :], "t"],
        ["t", url],
        [url, url],
    ):
        result = karez.run("import", *arguments, "--to", "ods.t")
        said += result.stdout + result.stderr
    assert "s3cret" not in said + karez("table", "show", "ods.t").stdout + karez("table", "history", "ods.t").stdout
    assert not [path for path in karez.folder.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_wrong_addresses(karez, mysql, postgres):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"mysql://a@127.0.0.1:{unused.getsockname()[1]}/b"
        assert "host and port" in karez.fails("import", closed, "t", "--to", "ods.t")
    for url, hint in (
        (mysql.url.replace("mysql:", "postgres:"), "scheme and port"),
        (postgres.url.replace("postgresql:", "mysql:") + "?connect_timeout=1", "scheme and port"),
        (mysql.url + "x", "database's name"),
        (postgres.url + "x", "database's name"),
        ("sqlite:missing.db", "check the path"),
    ):
        assert hint in karez.fails("import", url, "t", "--to", "ods.t")
    assert list(karez.folder.iterdir()) == []
