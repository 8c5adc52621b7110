"""What the suites share: the programs under test, waiting, ports, certificates and a `fabriq dev` cluster."""

import json
import os
import random
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pytest

ROOT = Path(__file__).resolve().parents[2]
FABRIQ = ROOT / os.environ.get("FABRIQ_BIN", "target/debug/fabriq")
BRIDGE = FABRIQ.with_name("geo-bridge")

RSA_KEY = ("rsa:2048",)
EC_KEY = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")

T = TypeVar("T")
ClusterT = TypeVar("ClusterT", bound="DevCluster")


def eventually(condition: Callable[[], T | None], what: str, within: float = 15, every: float = 0.05) -> T:
    """Returns the first true result of `condition`, and fails if none comes `within` so many seconds."""
    deadline = time.monotonic() + within
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {within} s for {what}"
        time.sleep(every)
    return result


def need(is_there: object, what: str) -> None:
    """Skips a test for want of something, or fails it if CI is set."""
    if not is_there:
        assert "CI" not in os.environ, f"CI must have {what}"
        pytest.skip(f"it needs {what}")


def forget_settings() -> None:
    """Keeps the developer's accounts, clusters, settings and proxies from this process and its children."""
    for name in os.environ.keys() - {"FABRIQ_LONG"}:
        if name.startswith(("AWS_", "CELERY_", "FABRIQ_", "GEO_", "RUST_LOG")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
    )


def stop(process: subprocess.Popen[Any]) -> None:
    process.terminate()
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def peak_memory_mib(process: subprocess.Popen[Any]) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def random_loopback_host() -> str:
    return "127." + ".".join(str(random.randrange(2, 255)) for _ in range(3))


def is_free(host: str, port: int) -> bool:
    try:
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            with socket.socket(type=kind) as probe:
                probe.bind((host, port))
    except OSError:
        return False
    return True


def free_ports(count: int, host: str = "127.0.0.1") -> range:
    """Consecutive ports below the ephemeral range, where no outgoing connection takes one during a restart."""
    for start in random.sample(range(10_000, 30_000), 100):
        ports = range(start, start + count)
        if all(is_free(host, port) for port in ports):
            return ports
    raise OSError(f"found no {count} free ports on {host}")


def certify(path: Path, issuer: Path | None = None, host: str = "127.0.0.1", key: tuple[str, ...] = RSA_KEY) -> Path:
    """Makes a certificate at `path`, with its key beside it as `.key`. Without an `issuer` it is an authority."""
    command: list[str | Path] = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", *key]
    command += ["-subj", f"/CN={path.stem}", "-addext", f"subjectAltName=IP:{host}"]
    command += ["-out", path, "-keyout", path.with_suffix(".key")]
    if issuer:
        command += ["-CA", issuer, "-CAkey", issuer.with_suffix(".key"), "-addext", "basicConstraints=CA:FALSE"]
    else:
        command += ["-addext", "keyUsage=keyCertSign,digitalSignature"]
    subprocess.run(command, check=True, capture_output=True)
    return path


class DevCluster:
    """`fabriq dev` on loopback, for the length of a `with` block. `settings` are environment variables for it."""

    def __init__(self, directory: Path, nodes: int, **settings: str) -> None:
        self.directory, self.settings = directory, settings
        self.ports = free_ports(nodes)
        self.port = self.ports[0]

    def __enter__(self: ClusterT) -> ClusterT:
        flags = ["--nodes", str(len(self.ports)), "--data-dir", str(self.directory), "--port", str(self.port)]
        self.process = subprocess.Popen(
            [FABRIQ, "dev", *flags], env=os.environ | self.settings, stdout=subprocess.DEVNULL
        )
        try:
            eventually(self.is_serving, "the cluster to serve", within=60)
            info = self.info()
            self.url, self.access_key, self.secret_key = info["url"], info["access_key"], info["secret_key"]
        except BaseException:
            stop(self.process)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        stop(self.process)

    def is_serving(self) -> bool:
        assert self.process.poll() is None, "fabriq dev has ended"
        return (self.directory / "dev.json").exists()

    def info(self) -> Any:
        return json.loads((self.directory / "dev.json").read_text())
