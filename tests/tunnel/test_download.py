"""`tunnel download`."""

import os
from datetime import UTC, date, datetime
from decimal import Decimal

EVERY_TYPE = """b BOOLEAN, i TINYINT, n BIGINT, f FLOAT, d DOUBLE, m DECIMAL(38,18), s STRING, raw BINARY, day DATE,
    wall DATETIME, instant TIMESTAMP, xs ARRAY<INT>, kv MAP<STRING,BIGINT>, point STRUCT<x:INT,y:STRING>"""


def files(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_every_type_comes_back_as_it_went_in(tunnel):
    tunnel.create(EVERY_TYPE)
    text = (
        "true,-128,9223372036854775807,0.1,0.0000000000000000000000001,-1.000000000000000001,"
        '"",ab,9999-12-31,9999-12-31 23:59:59.000001,2027-01-13 08:00:00.12,'
        '"[""1"",null]","{""k"":""2""}","{""x"":""3"",""y"":""a,b""}"\n' + "," * 13 + "\n"
    )
    tunnel.upload(text, "-cf", "true")
    first, nulls = tunnel.rows()
    assert first[4:] == (
        *(
            1e-25,
            Decimal("-1.000000000000000001"),
            "",
            b"ab",
            date(9999, 12, 31),
            datetime(9999, 12, 31, 23, 59, 59, 1),
        ),
        *(datetime(2027, 1, 13, 14, 0, 0, 120000, UTC), [1, None], {"k": 2}, {"x": 3, "y": "a,b"}),
    )
    assert set(nulls) == {None}
    assert tunnel.download("-cf", "true").decode() == text
    assert tunnel.download("-cn", "d,b", "-e", "true", "-limit", "1") == b"1.0E-25,true\n"


def test_text_that_could_not_be_loaded_back_is_not_written(tunnel):
    tunnel.create("id INT, note STRING")
    tunnel.file("earlier", "out.txt")
    for value, advice in [('"a,b"', "-cf true"), ('"a\nb"', "-cf true"), ('""', "-ni")]:
        tunnel.upload(f"1,{value}\n", "-cf", "true", "-ow", "true")
        message = tunnel.fails("download", "shop.t", "out.txt")
        assert advice in message and "note" in message
        assert (tunnel.karez.folder / "out.txt").read_text() == "earlier"
    assert not list(tunnel.karez.folder.glob(".tunnel-*"))
    assert tunnel.download("-ni", "") == tunnel.download("-ni", r"\N") == b"1,\n"


def test_options_shape_the_text(tunnel):
    tunnel.create("id INT, name STRING, at DATETIME")
    tunnel.upload("1,张三,2027-01-13 08:30:00\n2,,\n")
    options = ["-fd", "||", "-rd", r"\r\n", "-ni", "NULL", "-h", "true", "-c", "gbk", "-dfp", "yyyyMMdd"]
    assert tunnel.download(*options).decode("gbk") == "id||name||at\r\n1||张三||20270113\r\n2||NULL||NULL\r\n"
    assert tunnel.download("-ci", "1,0,0").decode() == "张三,1,1\n,2,2\n"
    assert "0 to 2" in tunnel.fails("download", "shop.t", "out.txt", "-ci", "3")
    assert '"name"' in tunnel.fails("download", "shop.t", "out.txt", "-cn", "nmae")
    assert "together" in tunnel.fails("download", "shop.t", "out.txt", "-cn", "id", "-ci", "0")


def test_one_ordered_file_unless_threads_ask_for_several(tunnel):
    tunnel.create("id INT, filler STRING")
    text = "".join(f"{n},{os.urandom(300).hex()}\n" for n in range(20_000))
    tunnel.upload(text, "-t", "1")
    tunnel.upload(text, "-bs", "2", "-t", "3")
    assert tunnel.download().decode() == text + text
    tunnel("download", "shop.t", "parts.txt", "-threads", "3", "-limit", "20000")
    parts = files(tunnel.karez.folder / "parts")
    assert sorted(parts) == ["parts_0.txt", "parts_1.txt", "parts_2.txt"]
    assert "".join(parts[name] for name in sorted(parts)) == text


def test_a_partial_spec_gives_a_file_for_each_partition(tunnel):
    tunnel.create("id INT", "PARTITIONED BY (ds STRING, area STRING)")
    for text, spec in [("3\n", "ds=2,area=a"), ("1\n2\n", "ds=1,area='../b'"), ("", "ds=1,area=c")]:
        tunnel.upload(text, "-acp", "true", table=f"shop.t/{spec}")
    tunnel("download", "shop.t", "all.csv", "-wp", "true", "-h", "true")
    head = "id,ds,area\n"
    assert files(tunnel.karez.folder / "all") == {
        "all.1.%2E%2E%2Fb.csv": head + "1,1,../b\n2,1,../b\n",
        "all.1.c.csv": head,
        "all.2.a.csv": head + "3,2,a\n",
    }
    assert tunnel("download", "shop.t/ds=1", "some.csv", "-limit", "1")["rows"] == 1
    assert list(files(tunnel.karez.folder / "some").values()) == ["1\n"]
    assert tunnel.download(table="shop.t/ds=2,area=a") == b"3\n"


def test_views_directory_tables_and_merged_tables_can_be_downloaded(tunnel):
    tunnel.create("id INT NOT NULL, name STRING, PRIMARY KEY (id)")
    tunnel.create(
        "id INT, name STRING", "ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' STORED AS TEXTFILE", "shop.plain"
    )
    tunnel.upload("1,a\n2,b\n3,c\n")
    tunnel.upload("1,a\n2,b\n", table="shop.plain")
    tunnel("upsert", tunnel.file("2,B\n"), "shop.t")
    tunnel.karez("sql", "-e", "CREATE VIEW shop.v AS SELECT id * 2 AS twice, name FROM shop.t WHERE id = 2")
    assert sorted(tunnel.download().split()) == [b"1,a", b"2,B", b"3,c"]
    assert tunnel.download(table="shop.plain") == b"1,a\n2,b\n"
    assert tunnel.download("-h", "true", table="shop.v") == b"twice,name\n4,B\n"
