"""Knowing a cluster by the fingerprint of its public key."""

import functools
import hashlib
import ssl

_SEQUENCE = 0x30
_VERSION = 0xA0
_FIELDS_BEFORE_KEY = 5  # The serial number, the signature's algorithm, the issuer, the validity and the subject.


@functools.cache
def tls_context() -> ssl.SSLContext:
    """The handshake still proves that the node holds its certificate's key. `fingerprint` says whose key that is."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def server_name(fingerprint: bytes) -> str:
    return f"k{fingerprint[:8].hex()}.fabriq"


def fingerprint(certificate: bytes) -> bytes | None:
    """The SHA-256 of a DER certificate's SubjectPublicKeyInfo, or None if it is malformed."""
    try:
        fields = _contents(_contents(certificate))
        for _ in range(_FIELDS_BEFORE_KEY + (fields[0] == _VERSION)):
            fields = fields[_bounds(fields)[1] :]
        return hashlib.sha256(fields[: _bounds(fields)[1]]).digest()
    except (IndexError, ValueError):
        return None


def _contents(der: bytes) -> bytes:
    if der[0] != _SEQUENCE:
        raise ValueError("not a sequence")
    start, end = _bounds(der)
    return der[start:end]


def _bounds(der: bytes) -> tuple[int, int]:
    """Where the contents of the first element start and end."""
    start, length = 2, der[1]
    if der[0] & 0x1F == 0x1F or length == 0x80:
        raise ValueError("a long tag or an indefinite length")
    if length > 0x80:
        start += length - 0x80
        length = int.from_bytes(der[2:start], "big")
    if start + length > len(der):
        raise ValueError("cut short")
    return start, start + length
