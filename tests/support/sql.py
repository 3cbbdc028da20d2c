"""`karez sql` for tests."""

import json
from decimal import Decimal


class Sql:
    def __init__(self, karez, *options):
        self.karez, self.options = karez, ["sql", *options]

    def __call__(self, script, *options):
        """The rows of the script's last query, if it has one."""
        lines = self.karez(*self.options, "--json", *options, input=script).stdout.splitlines()
        results = [json.loads(line, parse_float=Decimal) for line in lines]
        return next(([tuple(row) for row in r["rows"]] for r in reversed(results) if "columns" in r), None)

    def value(self, expression):
        [(value,)] = self(f"select {expression}")
        return value

    def column(self, script):
        return [value for value, *_ in self(script)]

    def notices(self, script):
        return self.karez(*self.options, input=script).stderr

    def fails(self, script, *options):
        return self.karez.fails(*self.options, *options, input=script)
