"""The commands that `fabriq work` runs get the cluster's key only when that is asked for."""

import pytest

from calls import fabriq
from harness import stop


@pytest.fixture(params=["FABRIQ_URL", "FABRIQ_URL_FILE", "--url", "--url-file"])
def environment_of_task(request, dev, cli, queue, tmp_path):
    """Runs a worker that is given its URL in each way in turn, and returns its command's environment."""
    way, worker, results = request.param, fabriq(None), f"{queue}-results"
    (tmp_path / "url").write_text(dev.url + "\n")
    value = str(tmp_path / "url") if way.lower().endswith("file") else dev.url
    words = [way, value] if way.startswith("--") else []
    worker.env |= {"COLOUR": "green"} | ({} if words else {way: value})

    def environment_of_task(*flags):
        cli.ok("queue", "create", results)
        cli.ok("push", queue, "task")
        process = worker.start("work", queue, "--results", results, *words, *flags, "--", "env", "-0")
        try:
            [result] = cli.lines("pop", results, "--json", "--wait=30s")
        finally:
            stop(process)
        return dict(entry.split("=", 1) for entry in result["body"].split("\0") if entry)

    return environment_of_task


def test_a_command_gets_the_workers_environment_without_the_key(dev, environment_of_task):
    environment = environment_of_task()
    assert (environment["COLOUR"], environment["FABRIQ_ATTEMPT"]) == ("green", "1")
    assert [name for name, value in environment.items() if dev.secret_key in value or "FABRIQ_URL" in name] == []


def test_with_pass_url_it_gets_the_url(dev, environment_of_task):
    assert environment_of_task("--pass-url")["FABRIQ_URL"] == dev.url
