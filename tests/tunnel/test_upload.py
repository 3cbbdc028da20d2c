"""`tunnel upload` and `upsert`, with DuckDB as the reader of what landed."""

import csv
import gzip
import io
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

ORDERS = "id BIGINT, name STRING, amount DECIMAL(8,2), at DATETIME"
ROWS = [(1, "张三", Decimal("1.50"), datetime(2027, 1, 13, 8, 30)), (2, "亅b", None, datetime(2027, 1, 14))]
CLEAN = "1,张三,1.50,2027-01-13 08:30:00\n2,亅b,,2027-01-14 00:00:00\n"
HEADER = "id,name,amount,at\n"
QUOTED = '"1","张三","1.50","2027-01-13 08:30:00"\n2,"亅b",,2027-01-14 00:00:00\n'


def test_files_as_people_save_them_give_the_clean_rows(local):
    local.create(ORDERS)
    for content, *options in [
        (CLEAN,),
        ("\ufeff" + CLEAN,),
        (CLEAN.replace("\n", "\r\n"),),
        (CLEAN.replace("\n", "\r\n", 1),),
        ("\n" + CLEAN.replace("\n", "\n\n"),),
        (CLEAN.rstrip(),),
        (CLEAN.encode("utf-16"),),
        (CLEAN.encode("utf-16"), "-c", "gbk"),
        (CLEAN.replace("2027-01-13 ", "2027/1/13 ").replace("2027-01-14 00:00:00", "2027-01-14"),),
        (CLEAN.replace("13 ", "13T"),),
        (CLEAN.replace(",", "|").encode("gbk"), "-c", "gbk", "-fd", "|"),  # 亅 ends in the byte of | in GBK
        (CLEAN.replace(",", "||").replace("\n", "&&"), "-fd", "||", "-rd", "&&"),
        (CLEAN.replace(",", "\x01").replace("\n", "\r\n"), "-fd", r"\u0001", "--record-delimiter=\\r\\n"),
        (CLEAN.replace(",", r"\b"), "-fd", r"\b"),
        (CLEAN.replace(",,", ",NULL,"), "-ni", "NULL"),
        ("1,张三,1.5,2027年01月13日 0830\n2,亅b,,2027年01月14日 0000", "-dfp", "yyyy年MM月dd日 HHmm"),
        (HEADER + CLEAN, "-h", "true"),
        (HEADER + CLEAN, "-dbr", "true"),
        ("Orders of January\n" + HEADER + CLEAN, "-h", "2"),
        (QUOTED, "-cf", "true"),
        (QUOTED.replace(",", ";"), "-cf", "true", "-fd", ";"),
        (CLEAN.replace("\n", ",extra\n"), "-ss", "false"),
    ]:
        local.upload(content, "-ow", "true", *options)
        assert local.rows() == ROWS, (content, options)


def test_a_file_in_another_form_is_refused_with_the_option_that_reads_it(local):
    local.create("id STRING, name STRING, amount STRING, at STRING")
    for content, advice in [
        (HEADER + CLEAN, "-h true"),
        ("Orders of January\n" + HEADER + CLEAN, "-h 2"),
        (QUOTED, "-cf true"),
        (CLEAN.replace(",", ";"), "-fd ';'"),
        (CLEAN.replace(",", "\t"), r"-fd '\t'"),
        (CLEAN.replace(",", "\x01"), r"-fd '\u0001'"),
        (CLEAN.replace("\n", "\r"), r"-rd '\r'"),
        (CLEAN.encode("gbk"), "-c gbk"),
        (b"1,a,b,c\n" * 20_000 + CLEAN.encode("gbk"), "-c gbk"),
        (CLEAN.encode("utf-16-le"), "-c "),
        (b"PK\x03\x04" + bytes(40), "Excel"),
    ]:
        assert advice in local.refuses(content)
        assert advice in local.refuses(content, "-ss", "false")
    assert local.rows() == []
    assert local.upload(HEADER + QUOTED, "-h", "false", "-cf", "true")["rows"] == 3


def test_a_header_in_another_order_is_refused_and_blank_spreadsheet_rows_are_noted(local):
    local.create("first STRING, last STRING")
    assert 'field 1 is headed "Last"' in local.refuses("Last,First\nb,a\n", "-h", "true")
    local.upload("Last,First\na,b\n", "-h", "1")
    result = local.karez("tunnel", "upload", local.file("given,family\n,\n"), "shop.t", "-h", "true")
    assert "rows of NULLs" in result.stderr and local.rows() == [("a", "b"), (None, None)]


def test_values_are_never_trimmed_and_line_breaks_in_them_survive_crlf(local):
    local.create("a STRING, b VARCHAR(9), n INT")
    local.upload(" x , y ,1\r\nup\ndown,z,2\r\n".encode("gbk"), "-c", "gbk")
    local.upload("short\n", "-ss", "false")
    assert local.rows() == [(" x ", " y ", 1), ("short", None, None), ("up\ndown", "z", 2)]


def test_a_bad_record_is_named_and_nothing_lands(tunnel):
    tunnel.create(ORDERS)
    tunnel.upload(CLEAN)
    for record, words in [
        ("x1,a,1,", ["column id", '"x1"']),
        ("3,a,1.005,", ["column amount", '"1.005"']),
        ("3,a,1,01/02/2027", ["column at", "-dfp"]),
        ("3,a,1,2027-01-01 00:00:00.0000001", ["column at", "precise"]),
        ("3,a", ["2 fields"]),
    ]:
        message = tunnel.refuses(CLEAN + record, "-ow", "true")
        assert all(word in message for word in ["in.txt", "line 3", *words]), message
    assert tunnel.rows() == ROWS
    assert not list(tunnel.karez.warehouse.rglob(".karez-staging/*"))


def test_the_first_bad_record_is_reported_whichever_thread_is_faster(local):
    local.create("id BIGINT, name STRING")
    lines = [f"{n},{'x' * 200}\n" for n in range(20_000)]
    lines[4900] = lines[5300] = lines[19_000] = "bad,x\n"
    assert "line 4901:" in local.refuses("".join(lines), "-bs", "1", "-t", "4").replace(",", ":")


def test_discarded_records_are_kept_with_their_lines(tunnel):
    tunnel.create(ORDERS)
    content = "0,a,oops,\n" + CLEAN + "\n3,too,few\n"
    assert "-mbr" in tunnel.refuses(content, "-dbr", "true", "-mbr", "1")
    report = tunnel.upload(content, "-dbr", "true", "-mbr", "2")
    assert (report["rows"], report["discarded"], tunnel.rows()) == (2, 2, ROWS)
    bad = tunnel.karez.json("tunnel", "show", "bad")
    assert [(entry["line"], entry["record"]) for entry in bad] == [(1, "0,a,oops,"), (5, "3,too,few")]
    assert [entry["status"] for entry in tunnel.karez.json("tunnel", "s", "h")] == ["bad", "failed"]


def test_scan_only_checks_and_loads_nothing(tunnel):
    tunnel.create(ORDERS, "PARTITIONED BY (ds STRING)")
    assert tunnel.upload(CLEAN, "--scan=only", "-acp", "true", table="shop.t/ds=1")["rows"] == 2
    assert "line 3" in tunnel.refuses(CLEAN + "x,,,", "-s", "only", "-acp", "true", table="shop.t/ds=1")
    assert tunnel.rows() == []
    assert "no partition" in tunnel.fails("download", "shop.t/ds=1", "out.txt")


def test_partitions_are_named_whole_made_on_request_and_overwritten_alone(tunnel):
    tunnel.create("id INT", "PARTITIONED BY (ds STRING, area STRING)")
    assert "ds=VALUE,area=VALUE" in tunnel.refuses("1\n", table="shop.t/ds=1")
    assert "-acp true" in tunnel.refuses("1\n", table="shop.t/ds=1,area=a")
    odd = "a+b&c=%41/东"
    tunnel.upload("1\n", "-acp", "true", table="shop.t/ds='1',area=a")
    tunnel.upload("2\n", "-acp", "true", table=f"shop.t/AREA='{odd}',ds=1")
    tunnel.upload("3\n", "-s", "false", table="shop.t/ds=1/area=a")
    assert tunnel.rows() == [(1, "1", "a"), (2, "1", odd), (3, "1", "a")]
    tunnel.upload("4\n", "-ow", "true", table="shop.t/ds=1,area=a")
    tunnel.upload("", "-acp", "true", table="shop.t/ds=2,area=empty")
    assert tunnel.rows() == [(2, "1", odd), (4, "1", "a")]
    assert tunnel.download(table="shop.t/ds=2,area=empty") == b""
    tunnel.upload("", "-ow", "true", table="shop.t/ds=1,area=a")
    assert tunnel.rows() == [(2, "1", odd)]


def test_a_folder_is_its_files_by_name_and_stdin_is_a_dash(local):
    local.create("id INT, name STRING")
    local.file("id,name\n2,b", "many/b.txt")
    local.file("id,name\n1,a\n", "many/a.txt")
    local.file(gzip.compress(b"id,name\n3,c\n"), "many/c.txt.gz")
    local.file(b"\0\1", "many/.DS_Store")
    local.file("id,name\n9,z\n", "many/deeper/z.txt")
    assert local.karez("tunnel", "u", "many", "shop.t", "-h", "true").stderr.count("skipped") == 2
    local("u", "-", "shop.t", input="4,d\n")
    assert local.karez("tunnel", "d", "shop.t", "-").stdout == "1,a\n2,b\n3,c\n4,d\n"


def test_only_an_explicit_zone_moves_a_datetime(tunnel):
    tunnel.create("n INT, wall DATETIME, ntz TIMESTAMP_NTZ, instant TIMESTAMP, day DATE")
    line = ",2027-01-13 08:00:00" * 3 + ",2027-01-13\n"
    tunnel.upload("1" + line)
    tunnel.upload("2" + line, "-tz", "GMT+1")
    at = lambda hour, zone=None: datetime(2027, 1, 13, hour, tzinfo=zone)  # noqa: E731
    day = date(2027, 1, 13)
    assert tunnel.rows() == [(1, at(8), at(8), at(14, UTC), day), (2, at(15), at(8), at(7, UTC), day)]
    assert tunnel.download("-limit", "1").decode() == "1" + line
    assert tunnel.download("-tz", "Europe/Paris").decode().endswith("2" + line)
    assert "not a time zone" in tunnel.refuses("3" + line, "-tz", "Mars/Olympus")


def test_upsert_keeps_the_last_row_of_each_key(tunnel):
    tunnel.create("id BIGINT NOT NULL, name STRING, PRIMARY KEY (id)")
    tunnel.create("id BIGINT, name STRING", name="shop.keyless")
    tunnel.upload("1,old\n2,kept\n")
    filler = "".join(f"3,{n:0200}\n" for n in range(12_000))
    assert tunnel("us", tunnel.file(f"1,first\n{filler}3,new\n1,last\n"), "shop.t", "-bs", "1", "-t", "3")["blocks"] > 1
    assert tunnel.rows() == [(1, "last"), (2, "kept"), (3, "new")]
    assert "primary key" in tunnel.fails("upsert", "in.txt", "shop.keyless")


@pytest.mark.parametrize("threads", [1, 5])
def test_random_csv_over_many_blocks_lands_as_python_reads_it(tunnel, threads):
    tunnel.create("id INT, a STRING, b STRING")
    chance = random.Random(threads)
    words = ["".join(chance.choices('ab ,"\n\r\t\\\0é数🦀', k=chance.randrange(1, 80))) for _ in range(500)]
    rows = [(n, *chance.choices(words, k=2)) for n in range(25_000)]
    csv.writer(text := io.StringIO()).writerows([("id", "a", "b"), *rows])
    report = tunnel.upload(text.getvalue(), "-cf", "true", "-h", "true", "-bs", "1", "-t", threads, "-cp", "true")
    assert report["blocks"] > 1 and tunnel.rows() == rows
    back = csv.reader(io.StringIO(tunnel.download("-cf", "true", "-cp", "true").decode(), newline=""))
    assert [(int(n), a, b) for n, a, b in back] == rows


def test_noise_is_loaded_or_refused_but_never_crashes(local):
    local.create("a INT, b DECIMAL(9,2), c DATETIME, d ARRAY<DOUBLE>, e MAP<STRING,DATE>, f STRING")
    good = b'1,2.5,2027-01-01 00:00:00,"[""1e3""]","{""k"":""2027-01-01""}",x\n'
    chance, lines = random.Random(7), []
    for _ in range(5000):
        line = bytearray(good[:-1])
        for _ in range(chance.randrange(1, 4)):
            line[chance.randrange(len(line))] = chance.choice(b"09-+.eE:[]{}\\ \xff\x80\0,")
        lines.append(bytes(line) + b"\n" if line.count(b'"') == good.count(b'"') else good)
    report = local.upload(good * 2000 + b"".join(lines), "-cf", "true", "-dbr", "true", "-mbr", "9999")
    assert report["discarded"] > 1000 and report["rows"] == local.karez.duckdb("shop.t", "SELECT count(*) FROM t")[0][0]


def test_the_command_line_is_checked_before_anything_runs(local):
    assert "did you mean -threads" in local.fails("upload", "a", "t", "-thread", "2")
    assert "no option -limit" in local.fails("upload", "a", "t", "-limit", "2")
    assert "true or false" in local.fails("upload", "a", "t", "-acp", "yes")
    assert "needs a value" in local.fails("upload", "a", "t", "-h")
    assert "can't contain" in local.fails("upload", local.file("1"), "t", "-fd", "a\\n")
    assert "missing.txt" in local.fails("upload", "missing.txt", "t")
    assert "--discard-bad-records" in local.karez("tunnel", "help", "upload").stdout
    assert "purge, p" in local.karez("tunnel").stdout


def test_quotes_inside_unquoted_fields_do_not_shift_the_blocks(local):
    local.create("id INT, a STRING, b STRING")
    chance, fields = random.Random(3), ['5" disk', 'a""', '"x\n,""y"', '"\r\n"', "plain" * 30, '"""' + "," * 99 + '"']
    text = "".join(f"{n},{','.join(chance.choices(fields, k=2))}\r\n" for n in range(40_000))
    assert local.upload(text, "-cf", "true", "-bs", "1")["blocks"] > 1
    assert local.rows() == [(int(n), a, b) for n, a, b in csv.reader(io.StringIO(text, newline=""))]
