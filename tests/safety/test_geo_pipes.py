"""An import stores each row of a slow pipe as it comes."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from bridges import point
from harness import eventually, stop

pytest_plugins = ["geo_fixtures"]


@contextmanager
def importing(table, *flags):
    """Yields an import that reads a pipe."""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with table.cli.start("import", table.name, "-", *flags, **pipes) as process:
        try:
            yield process
        finally:
            stop(process)


def send(table, process, text, places):
    process.stdin.write(text.encode())
    eventually(lambda: table.places() == places, f"{text!r} to be stored", within=10)


def finish(process):
    said = process.communicate(timeout=30)[1].decode()
    return process.returncode, said


ROWS = {
    "csv": ("id,lon,lat,at\n", lambda step: f"van,{step},1,2024-05-0{step}\n"),
    "csv with crlf": ("Fleet\r\nid;lon;lat;at\r\n", lambda step: f"van;{step};1;2024-05-0{step}\r\n"),
    "lines": ("", lambda step: json.dumps(point(step, 1, id="van", properties={"at": f"2024-05-0{step}"})) + "\n"),
}


@pytest.mark.parametrize("flags", [[], ["--time=at"]], ids=["plain", "with times"])
@pytest.mark.parametrize(("header", "row"), ROWS.values(), ids=ROWS)
def test_each_row_is_stored_before_the_next_is_written(table, header, row, flags):
    with importing(table, *flags) as process:
        process.stdin.write(header.encode())
        for step in (1, 2, 3):
            send(table, process, row(step), {"van": [step, 1]})
        status, said = finish(process)
    assert (status, "1 stored" in said, "only a file is sorted" in said) == (0, True, bool(flags)), said


def test_half_a_row_waits_for_its_end(table):
    with importing(table) as process:
        send(table, process, "id,lon,lat\nvan,1,1\nbus,2,2", {"van": [1, 1]})
        send(table, process, "5.5\n", {"van": [1, 1], "bus": [2, 25.5]})
        assert finish(process)[0] == 0


def test_a_late_row_does_not_move_the_feature_back(table):
    with importing(table, "--time=at") as process:
        send(table, process, "id,lon,lat,at\nvan,2,2,2024-05-02\n", {"van": [2, 2]})
        send(table, process, "van,1,1,2024-05-01\nbus,3,3,2024-05-01\n", {"van": [2, 2], "bus": [3, 3]})
        assert "1 ignored as older" in finish(process)[1]


def test_a_value_that_turns_a_column_into_text_is_pointed_out(table):
    with importing(table) as process:
        send(table, process, "id,lon,lat,route\nvan,1,1,14\n", {"van": [1, 1]})
        send(table, process, "bus,2,2,14X\n", {"van": [1, 1], "bus": [2, 2]})
        said = finish(process)[1]
    assert "line 3" in said
    assert "--text" in said
    assert table.features()["bus"]["properties"] == {"route": "14X"}


def test_a_whole_file_through_a_pipe_is_sorted_by_time(table):
    text = "id,lon,lat,at\nvan,2,2,2024-05-02\nvan,1,1,2024-05-01\n"
    said = table.cli.run("import", table.name, "-", "--time=at", feed=text).stderr.decode()
    assert "ignored" not in said
    assert table.places() == {"van": [2, 2]}
