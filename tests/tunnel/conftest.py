"""`server` is a running service with the project `shop`; `odps` is pyodps on it; `tunnel` runs the command.

The server keeps Shanghai's time and the clients Chicago's, so a value that depends on either zone shows.
"""

import time

import pytest
from odps import ODPS, options

from support.serve import ACCESS, Served

CLIENT_ZONE, SERVER_ZONE = "America/Chicago", "Asia/Shanghai"


@pytest.fixture
def server(karez):
    karez("project", "shop", env={"TZ": SERVER_ZONE})
    served = Served(karez, env={"TZ": SERVER_ZONE})
    yield served
    assert "panicked at" not in served.log.read_text()


@pytest.fixture
def odps(server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", CLIENT_ZONE)
        time.tzset()
        options.sql.use_odps2_extension = True
        yield ODPS(*ACCESS.values(), "shop", endpoint=f"{server.url}/api")
    time.tzset()


class Tunnel:
    """`karez tunnel`, on the warehouse itself or through a server."""

    def __init__(self, karez, endpoint=None):
        self.karez, self.extra = karez, ["-te", endpoint] if endpoint else []
        karez.env |= ACCESS | {"TZ": CLIENT_ZONE}

    def create(self, columns, rest="", name="shop.t"):
        self.karez("project", "shop", env={"TZ": SERVER_ZONE})
        self.karez("sql", "-e", f"CREATE TABLE {name} ({columns}) {rest}")

    def file(self, content, name="in.txt"):
        path = self.karez.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def __call__(self, *arguments, **options):
        return self.karez.json("tunnel", *arguments, *self.extra, **options)

    def fails(self, *arguments, **options):
        return self.karez.fails("tunnel", *arguments, *self.extra, **options)

    def upload(self, content, *options, table="shop.t"):
        return self("upload", self.file(content), table, *options)

    def refuses(self, content, *options, table="shop.t"):
        return self.fails("upload", self.file(content), table, *options)

    def download(self, *options, table="shop.t"):
        self("download", table, "out.txt", *options)
        return (self.karez.folder / "out.txt").read_bytes()

    def rows(self):
        return self.karez.rows("shop.t")


@pytest.fixture
def local(karez):
    return Tunnel(karez)


@pytest.fixture
def remote(karez, server):
    return Tunnel(karez, server.url)


@pytest.fixture(params=["local", "remote"])
def tunnel(request):
    return request.getfixturevalue(request.param)
