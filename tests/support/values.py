"""Seeded random values for every column type, and a table of them."""

import json
import random
import struct
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal

EXACT = Context(prec=100)


def integer(low, high):
    return lambda r: r.choice([low, high, 0, r.randint(low, high), r.randint(max(low, -99), min(high, 99))])


def decimal(precision, scale):
    def make(r):
        limit = 10 ** r.randint(1, precision) - 1
        whole = r.choice([limit, -limit, 0, r.randint(-limit, limit), r.choice([1, -1]) * (limit + 1) // 10])
        return Decimal(whole).scaleb(-scale, EXACT)

    return make


def floating(code):
    def make(r):
        number = struct.unpack(code, r.randbytes(struct.calcsize(code)))[0]
        return number if abs(number) < float("inf") else 0.5

    return make


def text(length, alphabet="ab Z09'\"\\\n\r\t,%_\x01é数据🦀𠮷"):
    return lambda r: r.choice(["", "null", "\\N", "".join(r.choices(alphabet, k=r.randint(0, length)))]).rstrip(" ")


def binary(length):
    return lambda r: r.choice([b"", b"\x00\xff\n\x80", b"\\N", r.randbytes(r.randint(0, length))])


def moment(digits, first=datetime(1, 1, 2), last=datetime(9999, 12, 30), zone=None):
    def make(r):
        micros = r.randrange((last - first) // timedelta(microseconds=1))
        return (first + timedelta(microseconds=micros - micros % 10 ** (6 - digits))).replace(tzinfo=zone)

    return make


def day(r):
    return date.fromordinal(r.randint(date(1000, 1, 1).toordinal(), date.max.toordinal()))


def duration(digits):
    def make(r):
        fraction = f".{r.randrange(10**digits):0{digits}}" if digits else ""
        return f"{r.choice(['', '-'])}{r.randint(0, 837):02}:{r.randint(1, 59):02}:{r.randint(0, 59):02}{fraction}"

    return make


def one_of(*values):
    return lambda r: r.choice(values)


def document(r):
    return json.dumps({"k": [r.randint(0, 99), "数据"]}, ensure_ascii=False)


def mysql_instant(digits):
    return moment(digits, datetime(1970, 1, 2), datetime(2038, 1, 1), UTC)


# Each value is given to the database as it is, and must reach the warehouse as it is.
MYSQL = {
    **{
        f"{name}{suffix}": integer(low, low + 2**bits - 1)
        for name, bits in (("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64))
        for suffix, low in (("", -(2 ** (bits - 1))), (" unsigned", 0))
    },
    "tinyint(1)": integer(-128, 127),
    "bit(1)": one_of(True, False),
    "bit(13)": integer(0, 2**13 - 1),
    "bit(64)": integer(0, 2**64 - 1),
    **{f"decimal({p},{s})": decimal(p, s) for p, s in ((1, 0), (4, 4), (9, 2), (18, 0), (19, 4), (22, 4), (38, 10))},
    "decimal(65,30)": lambda r: f"{decimal(65, 30)(r):f}",
    "float": floating("f"),
    "double": floating("d"),
    "date": day,
    **{f"datetime({digits})": moment(digits, datetime(1000, 1, 1)) for digits in (0, 3, 6)},
    **{f"timestamp({digits}) NULL": mysql_instant(digits) for digits in (0, 2, 6)},
    **{f"time({digits})": duration(digits) for digits in (0, 2, 6)},
    "year": one_of(1901, 1999, 2155),
    "char(20)": text(20),
    "varchar(300)": text(300),
    "mediumtext": text(2000),
    "varchar(20) CHARACTER SET gbk": text(20, "数据表a\\"),
    "varchar(20) CHARACTER SET latin1": text(20, "é€ÿa"),
    "varchar(20) CHARACTER SET ucs2": text(20, "表é"),
    "varchar(20) CHARACTER SET utf16": text(9),
    "binary(4)": lambda r: r.choice([b"a\0\0\0", r.randbytes(4)]),
    "varbinary(300)": binary(300),
    "blob": binary(1000),
    "enum('b','a','数','it''s')": one_of("a", "b", "数", "it's"),
    "set('x','y','z')": one_of("", "x", "x,z"),
    "json": document,
}

POSTGRES = {
    "boolean": one_of(True, False),
    **{name: integer(-(2**bits), 2**bits - 1) for name, bits in (("smallint", 15), ("integer", 31), ("bigint", 63))},
    "oid": integer(0, 2**32 - 1),
    **{
        f"numeric({p},{s})": decimal(p, s)
        for p, s in ((1, 0), (5, 5), (9, 1), (15, 2), (19, 3), (22, 4), (38, 0), (38, 37))
    },
    "numeric(5,-2)": decimal(5, -2),
    "numeric(2,5)": decimal(2, 5),
    "numeric": lambda r: r.choice([f"{decimal(60, 40)(r):f}", "NaN", "0." + "0" * 39 + "1"]),
    "real": floating("f"),
    "double precision": lambda r: r.choice([floating("d")(r), float("-inf")]),
    "date": day,
    "timestamp": moment(6),
    "timestamptz": moment(6, zone=UTC),
    "time": one_of("24:00:00", "01:02:03.000004"),
    "timetz": one_of("01:02:03+05:30"),
    "interval": one_of("1 year 2 mons -3 days +04:05:06.000007", "00:00:00"),
    "text": text(2000),
    "varchar(300)": text(300),
    "char(3)": one_of("a  ", "数据表"),
    "bytea": binary(1000),
    "uuid": lambda r: str(uuid.UUID(int=r.getrandbits(128))),
    "json": document,
    "jsonb": document,
    "xml": one_of("<a>é</a>"),
    "money": one_of("12.34", "-92233720368547758.08"),
    "inet": one_of("10.0.0.1/8", "::1/128"),
    "macaddr": one_of("08:00:2b:01:02:03"),
    "varbit": one_of("", "0010"),
    "integer[]": one_of("{}", "{1,NULL}", "[2:3]={4,5}", "{{1},{2}}"),
    "text[]": one_of('{"a,b",NULL,"NULL"}'),
    "int4range": one_of("[1,5)", "empty"),
    "point": one_of("(0.1,1e+300)"),
    "tsvector": one_of("'a' 'b':2"),
}

SQLITE = {
    "INTEGER": integer(-(2**63), 2**63 - 1),
    "REAL": floating("d"),
    "TEXT": text(300),
    "BLOB": binary(300),
    "BOOLEAN": one_of(True, False),
    "DECIMAL(12,2)": decimal(12, 2),
    "DATE": day,
    "DATETIME": moment(6),
    "": integer(-5, 5),
}


def types_of(database):
    return {"postgres": POSTGRES, "sqlite": SQLITE}.get(database.kind, MYSQL)


def random_rows(database, ids, seed):
    r = random.Random(seed)
    return [(n, *(None if r.random() < 0.1 else make(r) for make in types_of(database).values())) for n in ids]


def create_every_type(database, table):
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(types_of(database)))
    database.run(f"CREATE TABLE {table} (id integer PRIMARY KEY, {columns})")


def insert_every_type(database, table, rows):
    if database.kind == "sqlite":
        rows = [[str(value) if isinstance(value, date | Decimal) else value for value in row] for row in rows]
    elif database.kind != "postgres":
        database.run("SET time_zone = '+00:00'")
    database.insert(table, rows)


def assert_same_values(database, actual, expected):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        for kind, value, right in zip(["id", *types_of(database)], got, wanted, strict=True):
            assert value == right, f"row {wanted[0]}, {kind}: {value!r} is not {right!r}"
