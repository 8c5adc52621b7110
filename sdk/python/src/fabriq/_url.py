"""The connection string, and where to find it."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ._errors import Error

_ADDRESS = re.compile(r"(?:\[([0-9A-Za-z:.%]+)\]|([0-9A-Za-z_.-]+)):([0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int

    @staticmethod
    def parse(text: str) -> Address | None:
        match = _ADDRESS.fullmatch(text.strip())
        return Address(match[1] or match[2], int(match[3])) if match and int(match[3]) < 2**16 else None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Url:
    credentials: str = field(repr=False)
    addresses: tuple[Address, ...]
    fingerprint: bytes

    @staticmethod
    def parse(text: str) -> Url:
        """Errors never repeat the URL, since it holds a secret."""
        scheme, _, rest = text.strip().partition("://")
        if scheme != "fabriq":
            raise _invalid("does not start with fabriq://")
        credentials, _, rest = rest.rpartition("@")
        if not credentials:
            raise _invalid("has no access key")
        if ":" not in credentials:
            raise _invalid("has no secret")
        if not re.fullmatch("[!-~]+", credentials):
            raise _invalid("has a key or a secret that is not printable ASCII")
        hosts, _, query = rest.partition("?")
        addresses = [Address.parse(host) for host in hosts.rstrip("/").split(",")]
        if None in addresses:
            raise _invalid("has an address that is not host:port")
        ca = next((pair[3:] for pair in query.split("&") if pair.startswith("ca=")), None)
        if ca is None:
            raise _invalid("has no ca fingerprint")
        if not re.fullmatch("[0-9A-Fa-f]{64}", ca):
            raise _invalid("has a ca that is not 64 hexadecimal digits")
        return Url(credentials, tuple(dict.fromkeys(filter(None, addresses))), bytes.fromhex(ca))


def _invalid(problem: str) -> Error:
    return Error("invalid", f"the URL {problem}; its form is fabriq://KEY:SECRET@host:port,host:port?ca=FINGERPRINT")


def find_url() -> str:
    if url := os.environ.get("FABRIQ_URL"):
        return url
    if path := os.environ.get("FABRIQ_URL_FILE"):
        try:
            return Path(path).read_text(errors="replace")
        except OSError as error:
            raise Error("invalid", f"cannot read FABRIQ_URL_FILE: {error.strerror}") from None
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    try:
        return str(json.loads(Path(data, "fabriq/dev/dev.json").read_bytes())["url"])
    except (OSError, ValueError, LookupError, TypeError):
        raise Error("invalid", "there is no URL: pass one, set FABRIQ_URL, or start `fabriq dev`") from None
