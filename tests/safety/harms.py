"""What a power cut or a bad sector does to a stopped node's files."""

import struct

# RocksDB keeps its write-ahead log and its manifest as blocks of records: a checksum, a length, a type and the bytes.
BLOCK_BYTES = 32 << 10
RECORD_HEAD = struct.Struct("<IHB")
WHOLE_RECORD = 1


def write_ahead_log(node):
    return max((node.directory / "db").glob("*.log"))


def manifest(node):
    return node.directory / "db" / (node.directory / "db/CURRENT").read_text().strip()


def tear(path):
    """Adds a record of full length that fails its checksum, as when a file grew and its last sector was not written."""
    with path.open("ab") as file:
        room = BLOCK_BYTES - file.tell() % BLOCK_BYTES
        if room < RECORD_HEAD.size:
            file.write(bytes(room))
            room = BLOCK_BYTES
        length = min(600, room - RECORD_HEAD.size)
        file.write(RECORD_HEAD.pack(0x5EED5EED, length, WHOLE_RECORD) + (b"\1" * 100).ljust(length, b"\0")[:length])


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 0x10
    path.write_bytes(content)


def spoil(node, body):
    """Makes the record of the write-ahead log that holds this message fail its checksum."""
    log = write_ahead_log(node)
    flip(log, log.read_bytes().index(body))
