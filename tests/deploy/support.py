"""Paths, tools, waiting, the manual's commands and HTTP."""

import functools
import json
import re
import shlex
import shutil
import ssl
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import harness
from harness import BRIDGE, FABRIQ, ROOT, need

DEPLOY = ROOT / "deploy"
BINARIES = [FABRIQ, BRIDGE]
# In the tests' own /run. One authority signs for all of them.
TLS = Path("/run/tls")
NAMESPACE = "shop"

eventually = functools.partial(harness.eventually, within=120, every=0.2)


def tool(name, *arguments, stdin=None):
    """Returns the status and the output."""
    need(shutil.which(name), name)
    done = subprocess.run([name, *arguments], input=stdin, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def shell(script):
    status, output = tool("sh", "-ec", script)
    assert status == 0, f"{script}: {output}"


def documented(section, start, page="deploying.md"):
    """The words of the one command in this section of the manual that starts so, up to `|`, `>` or `#`."""
    text = (ROOT / "docs" / page).read_text().partition(f"# {section}\n")[2].partition("\n## ")[0]
    [command] = re.findall(rf"{start}[^|>#\n]*", text)
    return shlex.split(command.replace("$NAMESPACE", NAMESPACE))


def certify(name, *hosts, directory=TLS):
    """Returns the certificate and its key."""
    assert tool(DEPLOY / "certify", directory, name, *hosts) == (0, "")
    return (directory / f"{name}.crt").read_text(), (directory / f"{name}.key").read_text()


def certify_as_documented(section, name):
    return certify(*documented(section, rf"certify \S+ {name} ")[2:])


def http(url, method="GET", body=None, headers=None, at=None):
    """Returns the status, which is None if nothing answers, and the text. `at` is the address of the URL's host."""
    parts, data = urlsplit(url), None if body is None else json.dumps(body).encode()
    try:
        with closing(HTTPConnection(at or parts.hostname, parts.port, timeout=60)) as connection:
            connection.connect()
            if parts.scheme == "https":
                trust = ssl.create_default_context(cafile=TLS / "ca.crt")
                trust.verify_flags |= ssl.VERIFY_X509_STRICT
                connection.sock = trust.wrap_socket(connection.sock, server_hostname=parts.hostname)
            target = url.partition(parts.netloc)[2]
            connection.request(method, target, data, {"Content-Type": "application/json", **(headers or {})})
            response = connection.getresponse()
            return response.status, response.read().decode()
    except OSError as error:
        return None, str(error)


def key_of(url):
    """The KEY:SECRET of a cluster's URL."""
    return url.removeprefix("fabriq://").split("@")[0]


def bearer(url):
    return {"Authorization": f"Bearer {key_of(url)}"}
