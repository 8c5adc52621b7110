"""A slow name server for a test's own network: `name_server.py ADDRESS FILE` gives that address for every name.

The file says how many seconds an answer takes, or `never`. It is read for each query.
"""

import socket
import struct
import sys
import threading
from pathlib import Path

HEADER_BYTES = 12
TYPE_A = b"\0\1"


def answer(query, address):
    question = query[HEADER_BYTES : query.index(0, HEADER_BYTES) + 5]
    records = [struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)] * (question[-4:-2] == TYPE_A)
    return query[:2] + struct.pack("!5H", 0x8180, 1, len(records), 0, 0) + question + b"".join(records)


def serve(address, delay_file):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 53))
        print("listening", flush=True)
        while True:
            query, asker = server.recvfrom(512)
            if (delay := delay_file.read_text()) != "never":
                threading.Timer(float(delay), server.sendto, [answer(query, address), asker]).start()


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
