"""What a power cut or a bad sector does to a stopped node's files."""

import struct

# RocksDB keeps its manifest as blocks of records: a checksum, a length, a type and the bytes.
BLOCK_BYTES = 32 << 10
RECORD_HEAD = struct.Struct("<IHB")
WHOLE_RECORD = 1

# A record of the log: a checksum, its number, the lengths of its steps and of its values, and the next segment.
LOG_HEADER = struct.Struct("<QQIII")
PAGE_BYTES = 4096


def segments(node):
    return sorted((node.directory / "db").glob("*.segment"))


def manifest(node):
    return node.directory / "db" / (node.directory / "db/CURRENT").read_text().strip()


def records(path):
    """The number of each record of a segment, and the segment and offset at which the next one begins."""
    content, offset, expected = path.read_bytes(), 0, None
    while offset + LOG_HEADER.size <= len(content):
        _, number, steps, values, next_segment = LOG_HEADER.unpack_from(content, offset)
        if number == 0 or expected not in (None, number):
            return
        offset += -(-(LOG_HEADER.size + steps + values) // PAGE_BYTES) * PAGE_BYTES
        expected = number + 1
        yield number, next_segment, offset if next_segment == int(path.stem) else 0


def tear_log(node):
    """Adds the next record with a wrong checksum, as when only some of its sectors were written."""
    number, segment, offset = max(record for path in segments(node) for record in records(path))
    with (node.directory / f"db/{segment:06}.segment").open("r+b") as file:
        file.seek(offset)
        file.write((LOG_HEADER.pack(0x5EED5EED, number + 1, 600, 0, segment) + b"\1" * 100).ljust(PAGE_BYTES, b"\0"))


def tear_manifest(node):
    """Adds a record of full length that fails its checksum, as when a file grew and its last sector was not written."""
    with manifest(node).open("ab") as file:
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
    """Makes the record of the log that holds this message fail its checksum."""
    [segment] = [path for path in segments(node) if body in path.read_bytes()]
    flip(segment, segment.read_bytes().index(body))
