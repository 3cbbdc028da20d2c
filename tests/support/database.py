"""A scratch database, and the servers' own drivers as judges."""

import sqlite3
import uuid
from contextlib import closing


class Database:
    def __init__(self, server):
        self.server, self.kind, self.name = server, server.kind, f"t_{uuid.uuid4().hex[:12]}"
        self.url = server.url(self.name)
        self._users = []
        self._administer(f"CREATE DATABASE {self.name}")
        self.connection = self.connect()

    def _administer(self, sql):
        with closing(self.server.connect()) as connection:
            connection.cursor().execute(sql)

    def connect(self):
        """Another connection, in autocommit."""
        return self.server.connect(self.name)

    def run(self, *statements):
        """Runs the statements and returns the rows of the last."""
        with closing(self.connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else None

    def insert(self, table, rows):
        rows = list(rows)
        marks = ",".join(["?" if self.kind == "sqlite" else "%s"] * len(rows[0]))
        with closing(self.connection.cursor()) as cursor:
            cursor.execute("BEGIN")
            cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
            cursor.execute("COMMIT")

    def series(self, count):
        """A FROM item whose column `n` runs from 1 to count."""
        if self.kind == "postgres":
            return f"generate_series(1, {count}) AS series(n)"
        digit = "(" + " UNION ALL ".join(f"SELECT {d} AS d" for d in range(10)) + ")"
        places = range(len(str(count - 1)))
        total = " + ".join(f"p{place}.d * {10**place}" for place in places)
        digits = ", ".join(f"{digit} p{place}" for place in places)
        return f"(SELECT {total} + 1 AS n FROM {digits} WHERE {total} < {count}) AS series"

    def url_with_rights(self, rights="SELECT", global_rights=None):
        """The URL of a new user who has only these rights on the tables that exist."""
        user = f"u_{uuid.uuid4().hex[:12]}"
        self._users.append(user)
        if self.kind == "postgres":
            self.run(f"CREATE USER {user} PASSWORD 'pw'", f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {user}")
        else:
            self.run(f"CREATE USER {user} IDENTIFIED BY 'pw'", f"GRANT {rights} ON {self.name}.* TO {user}")
        if global_rights:
            self.run(f"GRANT {global_rights} {'' if self.kind == 'postgres' else 'ON *.*'} TO {user}")
        return self.server.url(self.name, user, "pw")

    def close(self):
        self.connection.close()
        if self.kind == "postgres":
            self._administer(f"DROP DATABASE {self.name} WITH (FORCE)")
        else:
            with closing(self.server.connect()) as connection, connection.cursor() as cursor:
                cursor.execute("SELECT id FROM information_schema.processlist WHERE db = %s", [self.name])
                for (session,) in cursor.fetchall():
                    try:
                        cursor.execute(f"KILL {session}")
                    except connection.OperationalError:  # It ended by itself.
                        pass
                cursor.execute(f"DROP DATABASE {self.name}")
        for user in self._users:
            self._administer(f"DROP USER {user}")


class SqliteDatabase(Database):
    def __init__(self, path):
        self.kind, self.path, self.url = "sqlite", path, f"sqlite:{path}"
        self.connection = self.connect()

    def connect(self):
        return sqlite3.connect(self.path, isolation_level=None, timeout=30, check_same_thread=False)

    def url_with_rights(self, rights="SELECT", global_rights=None):
        return self.url

    def close(self):
        self.connection.close()
