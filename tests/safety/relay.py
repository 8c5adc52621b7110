"""Passes UDP on after a delay, as a long link does. Not every kernel has netem."""

import collections
import contextlib
import selectors
import socket
import threading
import time


def pass_on(front, target, delay, ended):
    # A socket towards the target for each sender, so that the answers find their way back.
    backs, delayed = {}, collections.deque()
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as sockets:
        selector.register(front, selectors.EVENT_READ)
        while not ended.is_set():
            for key, _ in selector.select(max(delayed[0][0] - time.monotonic(), 0) if delayed else 0.1):
                data, sender = key.fileobj.recvfrom(65536)
                if key.fileobj is front and sender not in backs:
                    backs[sender] = sockets.enter_context(bound((target[0], 0)))
                    selector.register(backs[sender], selectors.EVENT_READ, sender)
                way, to = (backs[sender], target) if key.fileobj is front else (front, key.data)
                delayed.append((time.monotonic() + delay, way, data, to))
            while delayed and delayed[0][0] <= time.monotonic():
                _, way, data, to = delayed.popleft()
                way.sendto(data, to)


def bound(address):
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    made.bind(address)
    return made


@contextlib.contextmanager
def relay(address, target, delay):
    """What is sent to `address` reaches `target` after `delay` seconds, and so do its answers."""
    ended = threading.Event()
    with bound(address) as front:
        thread = threading.Thread(target=pass_on, args=(front, target, delay, ended))
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
