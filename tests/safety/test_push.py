"""`fabriq push` reads files as editors and spreadsheets save them."""

import base64
import codecs
import json
import subprocess

import pytest

from harness import eventually, stop

WORDS = ["paid", "crème brûlée", "€5"]


def bodies(cli, queue):
    """Takes all that a queue holds, as bytes. Messages with one key come in order."""
    messages = cli.lines("pop", queue, "--all", "--json")
    return [
        base64.b64decode(each["body_base64"]) if "body_base64" in each else each["body"].encode() for each in messages
    ]


@pytest.fixture(params=["file", "standard input"])
def push_lines(request, cli, queue, tmp_path):
    """Pushes the lines of these bytes, from each source in turn, and returns the bodies."""

    def push_lines(data, *flags):
        if request.param == "file":
            (tmp_path / "lines").write_bytes(data)
            cli.ok(
                "push",
                queue,
                "--key=k",
                "--file",
                tmp_path / "lines",
                *flags,
                *(["--lines"] * ("--jsonl" not in flags)),
            )
        else:
            cli.ok("push", queue, "--key=k", *flags, feed=data)
        return bodies(cli, queue)

    return push_lines


@pytest.mark.parametrize("as_json", [False, True], ids=["lines", "jsonl"])
@pytest.mark.parametrize(
    ("mark", "encoding", "end", "flags"),
    [
        (b"", "utf-8", "\r\n", []),
        (codecs.BOM_UTF8, "utf-8", "\n", []),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n", []),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\n", []),
        (b"", "cp1252", "\r\n", ["--encoding=windows-1252"]),
        (b"", "utf-16-le", "\r\n", ["--encoding=utf-16le"]),
        (codecs.BOM_UTF8, "utf-8", "\r\n", ["--encoding=windows-1252"]),
    ],
    ids=["crlf", "bom", "utf-16le bom", "utf-16be bom", "windows-1252", "utf-16le", "the mark beats the flag"],
)
def test_every_way_to_save_lines_gives_the_same_bodies(push_lines, as_json, mark, encoding, end, flags):
    lines = [json.dumps({"body": word}, ensure_ascii=False) for word in WORDS] if as_json else WORDS
    data = mark + "".join(line + end for line in lines).encode(encoding)
    assert push_lines(data, *flags, *["--jsonl"] * as_json) == [word.encode() for word in WORDS]


def test_only_the_end_of_a_line_and_the_mark_of_the_file_are_left_out(push_lines):
    lines = [b"a\rb", b"c\r", b"", b" d\t", b"\xff\x00\x80"]
    assert push_lines(codecs.BOM_UTF8 + b"\r\n".join(lines)) == lines


def test_a_line_of_the_largest_size_may_end_in_crlf(push_lines):
    largest = b"x" * (1 << 20)
    assert push_lines(largest + b"\r\nnext\r\n") == [largest, b"next"]


@pytest.mark.parametrize("data", [codecs.BOM_UTF8 + b"paid\r\npacked\r\n", "paid\r\n".encode("utf-16")])
def test_a_whole_file_stays_byte_for_byte(cli, queue, tmp_path, data):
    (tmp_path / "whole").write_bytes(data)
    cli.ok("push", queue, "--file", tmp_path / "whole")
    assert bodies(cli, queue) == [data]


@pytest.mark.parametrize(("line", "flags"), [(b"7\n", []), (b"order 17 is paid\n", ["--encoding=windows-1252"])])
def test_each_line_is_pushed_as_it_comes(cli, api, queue, line, flags):
    with cli.start("push", queue, *flags, stdin=subprocess.PIPE, bufsize=0) as process:
        try:
            for count in (1, 2):
                process.stdin.write(line)
                eventually(lambda count=count: api.stats(queue)["ready"] == count, f"line {count} to be stored")
        finally:
            stop(process)


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        (b'[\n  {"body": "paid"},\n  {"body": "packed"}\n]\n', ["--jsonl"], "JSON array"),
        (b'[{"body": "paid"}, {"body": "packed"}]', ["--jsonl"], "JSON array"),
        (codecs.BOM_UTF8 + b'\r\n[\r\n  {"body": "paid"}\r\n]', ["--jsonl"], "JSON array"),
        (b'{\n  "body": "paid"\n}\n', ["--jsonl"], "several lines"),
        ('{"body": "crème"}'.encode("cp1252"), ["--jsonl"], "--encoding"),
        (b"paid", ["--encoding=klingon"], "windows-1252"),
        (b"paid", ["--file=-", "--encoding=windows-1252"], "byte for byte"),
    ],
    ids=["array", "array on one line", "array from Windows", "indented", "not UTF-8", "no such encoding", "whole file"],
)
def test_a_refusal_names_its_cause(cli, api, queue, data, flags, cause):
    assert cause in cli.fails("push", queue, *flags, feed=data)
    assert api.stats(queue)["pushed"] == 0


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        (b"paid \x81\n", ["--encoding=shift_jis"]),
        (codecs.BOM_UTF16_LE + b"a\0\0\xd8\n\0", []),
        (codecs.BOM_UTF16_LE + b"a\0b", []),
    ],
    ids=["shift_jis", "half a pair", "cut short"],
)
def test_bytes_that_are_not_in_the_encoding_are_refused_and_not_replaced(cli, queue, data, flags):
    assert "nothing was pushed" in cli.fails("push", queue, *flags, feed=data)
    assert bodies(cli, queue) == []
