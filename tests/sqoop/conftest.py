import json
import shlex

import pytest


class Sqoop:
    """Runs `karez sqoop` against one database. Flags are written as in a shell."""

    def __init__(self, karez, database):
        self.karez, self.database, self.folder = karez, database, karez.folder

    def login(self, parameters=""):
        if self.database.kind == "sqlite":
            return ["--connect", f"jdbc:{self.database.url}"]
        scheme, _, rest = self.database.url.partition("://")
        login, _, address = rest.partition("@")
        user, password = login.split(":")
        return ["--connect", f"jdbc:{scheme}://{address}{parameters}", "--username", user, "--password", password]

    def words(self, command, parameters=""):
        tool, *flags = shlex.split(command)
        return ["sqoop", tool, *self.login(parameters), *flags]

    def __call__(self, command, parameters="", **options):
        return self.karez(*self.words(command, parameters), **options)

    def fails(self, command, parameters="", **options):
        result = self.karez.run(*self.words(command, parameters), **options)
        assert result.returncode == 1, result.stderr
        return result.stderr

    def parts(self, folder):
        return sorted(path for path in (self.folder / folder).iterdir() if path.name[0] not in "._")

    def text(self, folder):
        return b"".join(path.read_bytes() for path in self.parts(folder)).decode()

    def lines(self, folder):
        return sorted(self.text(folder).splitlines())

    def sql(self, statements):
        """The rows of the last statement, as tuples of JSON values."""
        output = self.karez("sql", "--output", "json", "-e", statements).stdout
        return [tuple(json.loads(line).values()) for line in output.splitlines()]


@pytest.fixture
def connect(karez):
    return lambda database: Sqoop(karez, database)


@pytest.fixture
def sqoop(connect, mysql):
    return connect(mysql)


@pytest.fixture
def people(mysql):
    mysql.run(
        "CREATE TABLE people (id INT PRIMARY KEY, name VARCHAR(40), changed DATETIME)",
        "INSERT INTO people VALUES (1, 'ann', '2024-01-01 08:00:00'), (2, NULL, '2024-01-02 08:00:00'), (3, '', NULL)",
    )
    return mysql
