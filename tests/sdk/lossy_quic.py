"""Loses replies on their way to an SDK that speaks QUIC.

Clients learn the nodes' addresses, so this takes a cluster of its own, whose nodes advertise a relay's. A connection
that has lost a packet never gets another: QUIC would otherwise send the reply again.
"""

import contextlib
import selectors
import threading

from api import SharedCluster
from harness import eventually, free_ports
from programs import PATIENCE
from relay import bound


class QuicLink:
    def __init__(self, directory, cleanup):
        self.cluster = SharedCluster(directory, shards=1)
        self.is_holding, self.is_losing, self.deaf, self.ended = False, False, set(), threading.Event()
        addresses = [(self.cluster.host, port) for port in free_ports(6, self.cluster.host)]
        self.nodes = dict(zip(addresses[:3], addresses[3:], strict=True))
        for (host, public), (_, own) in self.nodes.items():
            self.cluster.plan("--advertise", f"{host}:{public}", port=own)

        thread = threading.Thread(target=self.pass_on)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(self.ended.set)
        cleanup.enter_context(self.cluster).launch(0)
        self.cluster.settled()
        self.api, self.url = self.cluster.api(), self.cluster.nodes[0].url()

    def pass_on(self):
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as sockets:

            def listen(address, receiver):
                made = sockets.enter_context(bound(address))
                selector.register(made, selectors.EVENT_READ, receiver)
                return made

            fronts = {node: listen(public, None) for public, node in self.nodes.items()}
            backs = {}
            while not self.ended.is_set():
                for key, _ in selector.select(0.1):
                    packet, sender = key.fileobj.recvfrom(65536)
                    if key.data is None:
                        if self.is_holding and self.is_client(sender):
                            continue
                        if sender not in backs:
                            backs[sender] = listen((self.cluster.host, 0), sender)
                        backs[sender].sendto(packet, self.nodes[key.fileobj.getsockname()])
                    elif not self.loses(key.data):
                        fronts[sender].sendto(packet, key.data)

    def is_client(self, address):
        return address not in self.nodes.values()

    def loses(self, receiver):
        if self.is_losing and self.is_client(receiver):
            self.deaf.add(receiver)
        return receiver in self.deaf

    def await_pop(self):
        eventually(lambda: any(node.metric("fabriq_open_pops") for node in self.cluster.nodes), "a pop", PATIENCE)

    def lose_reply(self, route, effects, provoke, for_good):
        # New requests wait until those under way are answered. Any later effect is then that of an unanswered one.
        self.is_holding = True
        eventually(lambda: len({effects() for _ in range(5)}) == 1, "the requests under way to end", PATIENCE)
        before = effects()
        self.is_losing, self.is_holding = True, False
        provoke()
        eventually(lambda: effects() > before and self.deaf, f"{route} to take effect unanswered", PATIENCE)
        self.is_losing = for_good
