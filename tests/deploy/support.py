"""Paths, tools, waiting and HTTP."""

import functools
import json
import shutil
import subprocess
import urllib.error
import urllib.request

import harness
from harness import BRIDGE, FABRIQ, ROOT, need

DEPLOY = ROOT / "deploy"
BINARIES = [FABRIQ, BRIDGE]
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))

eventually = functools.partial(harness.eventually, within=120, every=0.2)


def tool(name, *arguments, stdin=None):
    """Returns the status and the output."""
    need(shutil.which(name), name)
    done = subprocess.run([name, *arguments], input=stdin, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def shell(script):
    status, output = tool("sh", "-ec", script)
    assert status == 0, f"{script}: {output}"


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
