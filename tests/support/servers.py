"""Real database servers on loopback, in a scratch folder.

`python -m support.servers start|stop FOLDER` keeps a set running; KAREZ_SERVERS=FOLDER makes the tests use it.
"""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psycopg
import pymysql

CACHE = Path(os.environ.get("KAREZ_CACHE", Path.home() / ".cache" / "karez"))
KINDS = ("mysql", "mariadb", "postgres", "mysql57")
USER, PASSWORD = "karez", "s3cret-Pw"
# The servers refuse to run as root.
ACCOUNT = "nobody" if os.geteuid() == 0 else None


@dataclass
class Server:
    kind: str
    port: int
    pid: int
    folder: str

    @property
    def is_postgres(self):
        return self.kind == "postgres"

    @property
    def authority(self):
        """The certificate that signed the server's, which is for `localhost`."""
        return Path(self.folder) / "ca.pem"

    def url(self, database, user=USER, password=PASSWORD, host="127.0.0.1"):
        scheme = "postgresql" if self.is_postgres else "mysql"
        return f"{scheme}://{user}:{password}@{host}:{self.port}/{database}"

    def connect(self, database=None, user=USER, password=PASSWORD):
        login = {"host": "127.0.0.1", "port": self.port, "user": user, "password": password, "autocommit": True}
        if self.is_postgres:
            return psycopg.connect(dbname=database or "postgres", sslmode="disable", **login)
        return pymysql.connect(database=database, charset="utf8mb4", local_infile=True, ssl_disabled=True, **login)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def make_certificates(folder):
    def openssl(arguments):
        subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)

    new = "req -x509 -days 30 -nodes -newkey rsa:2048"
    openssl(f"{new} -subj /CN=karez-test-ca -keyout ca.key -out ca.pem")
    for name, common_name in (("server", "localhost"), ("client", "certified")):
        openssl(
            f"{new} -subj /CN={common_name} -keyout {name}.key -out {name}.pem -CA ca.pem -CAkey ca.key"
            f" -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{common_name}"
        )
        openssl(f"rsa -traditional -in {name}.key -out {name}.key")


def prepare_mysql(kind, folder, port):
    binary = shutil.which("mariadbd", path="/usr/sbin") if kind == "mariadb" else CACHE / kind / "bin" / "mysqld"
    base = ["--no-defaults", f"--datadir={folder}/data", *([f"--user={ACCOUNT}"] if ACCOUNT else [])]
    if kind != "mariadb":  # The account can't read a cache in root's home.
        base = [*base[:2], *(["--user=root"] if ACCOUNT else [])]
    install = ["mariadb-install-db", *base, "--skip-test-db"] if kind == "mariadb" else [binary, *base]
    subprocess.run(install + ([] if kind == "mariadb" else ["--initialize-insecure"]), check=True, capture_output=True)
    (folder / "init.sql").write_text(
        f"CREATE USER IF NOT EXISTS {USER}@'%' IDENTIFIED BY '{PASSWORD}';\n"
        f"GRANT ALL ON *.* TO {USER}@'%' WITH GRANT OPTION;\n"
    )
    options = {
        "mysql": "mysqlx=OFF gtid-mode=ON enforce-gtid-consistency=ON mysql-native-password=ON"
        " innodb-redo-log-capacity=1G",
        "mariadb": "log-bin=binlog binlog-format=ROW innodb-log-file-size=1G",
        "mysql57": "",
    }[kind]
    options += (
        f" port={port} bind-address=127.0.0.1 socket={folder}/socket init-file={folder}/init.sql skip-name-resolve"
        f" ssl-ca={folder}/ca.pem ssl-cert={folder}/server.pem ssl-key={folder}/server.key server-id=1"
        " character-set-server=utf8mb4 max-allowed-packet=256M local-infile=1 max-connections=400"
        " innodb-buffer-pool-size=2G innodb-flush-log-at-trx-commit=0 sync-binlog=0 default-time-zone=+08:00"
    )
    return [binary, *base, *(f"--{option}" for option in options.split())], None


def prepare_postgres(_kind, folder, port):
    binaries = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name))
    (folder / "password").write_text(PASSWORD)
    install = f"-D {folder}/data -U {USER} --pwfile={folder}/password -A scram-sha-256 -E UTF8 --locale=C.UTF-8 -N"
    subprocess.run([binaries / "initdb", *install.split()], check=True, capture_output=True, user=ACCOUNT, cwd=folder)
    options = (
        f"port={port} listen_addresses=127.0.0.1 unix_socket_directories={folder} ssl=on ssl_ca_file={folder}/ca.pem"
        f" ssl_cert_file={folder}/server.pem ssl_key_file={folder}/server.key shared_buffers=2GB fsync=off"
        " max_wal_size=4GB max_connections=300 max_prepared_transactions=4 timezone=Asia/Shanghai"
    )
    return [binaries / "postgres", "-D", folder / "data", *(f"--{option}" for option in options.split())], ACCOUNT


def launch(kind, folder, options=()):
    """`options` are added to the server's command line, where the last of a name wins."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    make_certificates(folder)
    if ACCOUNT:
        for path in (folder, *folder.iterdir()):
            shutil.chown(path, ACCOUNT)
    port = free_port()
    command, account = (prepare_postgres if kind == "postgres" else prepare_mysql)(kind, folder, port)
    (folder / "command.json").write_text(json.dumps([[*map(str, command), *options], account]))
    return run(kind, folder, port)


def run(kind, folder, port):
    command, account = json.loads((folder / "command.json").read_text())
    with open(folder / "log", "a") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, user=account, cwd=folder, start_new_session=True
        )
    server = Server(kind, port, process.pid, str(folder))
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            server.connect().close()
            return server
        except (psycopg.OperationalError, pymysql.OperationalError):
            time.sleep(0.1)
    process.kill()
    raise RuntimeError(f"{kind} did not start:\n{(folder / 'log').read_text()}")


def crash(server):
    """Ends a server that this process started, with no time to tidy up."""
    os.kill(server.pid, signal.SIGQUIT if server.is_postgres else signal.SIGKILL)
    with suppress(ChildProcessError):
        os.waitpid(server.pid, 0)


def restart(server):
    server.pid = run(server.kind, Path(server.folder), server.port).pid


@contextmanager
def own(kind, *options):
    """A small server with settings of its own, which a test may crash and restart."""
    small = {"postgres": "shared_buffers=256MB", "mysql": "innodb-redo-log-capacity=256M performance-schema=OFF"}
    small = small.get(kind, "innodb-log-file-size=128M") + (
        "" if kind == "postgres" else " innodb-buffer-pool-size=256M"
    )
    with tempfile.TemporaryDirectory(prefix="karez-own-") as root:
        Path(root).chmod(0o755)
        server = launch(kind, Path(root) / kind, [f"--{option}" for option in (*small.split(), *options)])
        try:
            yield server
        finally:
            with suppress(ProcessLookupError):
                crash(server)


def start(kind, root):
    """The running server of this kind in `root`, started if need be."""
    root.mkdir(parents=True, exist_ok=True)
    root.chmod(0o755)
    record = root / f"{kind}.json"
    with open(root / f"{kind}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not record.exists():
            record.write_text(json.dumps(asdict(launch(kind, root / kind))))
        return Server(**json.loads(record.read_text()))


def stop(root):
    for record in root.glob("*.json"):
        server = Server(**json.loads(record.read_text()))
        os.kill(server.pid, signal.SIGQUIT if server.is_postgres else signal.SIGKILL)
    shutil.rmtree(root, ignore_errors=True)


if __name__ == "__main__":
    action, root = sys.argv[1], Path(sys.argv[2])
    if action == "stop":
        stop(root)
    else:
        for kind in KINDS:
            print(kind, start(kind, root).url(""))
