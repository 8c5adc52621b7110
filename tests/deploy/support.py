"""Paths, tools, waiting and HTTP."""

import json
import os
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
FABRIQ = ROOT / os.environ.get("FABRIQ_BIN", "target/debug/fabriq")
BINARIES = [FABRIQ, FABRIQ.with_name("geo-bridge")]
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def need(is_there, what):
    if not is_there:
        assert "CI" not in os.environ, f"CI must have {what}"
        pytest.skip(f"it needs {what}")


def tool(name, *arguments, stdin=None):
    """Returns the status and the output."""
    need(shutil.which(name), name)
    done = subprocess.run([name, *arguments], input=stdin, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def shell(script):
    status, output = tool("sh", "-ec", script)
    assert status == 0, f"{script}: {output}"


def eventually(condition, what, within=120):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + within
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {within} s for {what}"
        time.sleep(0.2)
    return result


def http(url, method="GET", body=None, headers=None):
    """Returns the status, which is None if nothing answers, and the text."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **(headers or {})}, method=method)
    try:
        with WITHOUT_PROXY.open(request, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return None, str(error)


def key_of(url):
    """The KEY:SECRET of a cluster's URL."""
    return url.removeprefix("fabriq://").split("@")[0]


def bearer(url):
    return {"Authorization": f"Bearer {key_of(url)}"}
