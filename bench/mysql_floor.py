"""What a MySQL server costs by itself: sending a table that no one parses, and bulk-loading a file.

python mysql_floor.py drain URL TABLE KEY CONNECTIONS, or python mysql_floor.py load URL TABLE FILE...
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import pymysql

PREPARE, EXECUTE, QUIT = b"\x16", b"\x17", b"\x01"


def connect(url: str) -> Any:
    parts = urlsplit(url)
    login = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}
    return pymysql.connect(database=parts.path[1:], charset="utf8mb4", local_infile=True, ssl_disabled=True, **login)


def packet(body: bytes) -> bytes:
    return len(body).to_bytes(3, "little") + b"\0" + body


def drain(url: str, query: str) -> int:
    """Uses the binary protocol, which is the cheaper one for the server. A session's first statement has number 1."""
    connection = connect(url)
    socket, buffer, total = connection._sock, bytearray(1 << 20), 0
    execute = EXECUTE + (1).to_bytes(4, "little") + b"\0" + (1).to_bytes(4, "little")
    socket.sendall(packet(PREPARE + query.encode()) + packet(execute) + packet(QUIT))
    while count := socket.recv_into(buffer):
        total += count
    return total


def main() -> None:
    action, url, table, *rest = sys.argv[1:]
    connection = connect(url)
    cursor = connection.cursor()
    if action == "load":
        for path in rest:
            cursor.execute(f"LOAD DATA LOCAL INFILE '{path}' INTO TABLE {table} CHARACTER SET utf8mb4")
        connection.commit()
        return
    key, count = rest[0], int(rest[1])
    cursor.execute(f"SELECT max({key}) + 1 FROM {table}")
    step = cursor.fetchone()[0] // count + 1
    queries = [f"SELECT * FROM {table} WHERE {key} >= {n * step} AND {key} < {(n + 1) * step}" for n in range(count)]
    with ThreadPoolExecutor(count) as pool:
        if min(pool.map(lambda query: drain(url, query), queries)) < 1 << 20:
            raise RuntimeError("the server sent no rows")


if __name__ == "__main__":
    main()
