"""What must hold of a bridge, however it is deployed."""

import asyncio
import json
import ssl

from websockets.asyncio.client import connect

from load import ok
from support import TLS, bearer, eventually, http, key_of


def check_bridge(bridge, operator, root_url, base):
    """Over HTTPS at `base`, it matches changes and feeds a socket, with a key that can do nothing else."""
    at, table = bridge.spec.host.address, f"{base}/v1/tables/geo.buses"
    area = ["--circle", "10,50,500", "--margin", "200"]
    operator.run("geo-bridge", "watch", "add", "geo.buses", "--queue", "geo.depot", *area)

    def move(latitude):
        bus = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [10, latitude]}, "properties": {}}
        ok(http(f"{table}/features/bus-7", "PUT", bus, bearer(root_url), at))

    # The threaded client now and then stalls in its handshake over TLS.
    async def watch_it_enter():
        trust = ssl.create_default_context(cafile=TLS / "ca.crt")
        async with connect(
            f"{table}/feed".replace("https", "wss"), host=at, ssl=trust, proxy=None, open_timeout=None
        ) as feed:
            await feed.send(json.dumps({"auth": key_of(root_url), "bbox": [9, 49, 11, 51]}))
            assert "error" not in await feed.recv()
            move(50)
            while "bus-7" not in await feed.recv():
                pass

    asyncio.run(asyncio.wait_for(watch_it_enter(), 60))
    # Through the margin, which the bridge keeps in a table of its own.
    move(50.0054)
    move(50.1)

    def event():
        return json.loads(operator.run("fabriq", "pop", "geo.depot", "--wait", "60s"))["event"]

    assert event() == "enter"
    eventually(lambda: event() == "exit", "the exit")

    operator.run("fabriq", "queue", "create", "payroll")
    own = bridge.spec.environment.get("FABRIQ_URL_FILE", "/etc/fabriq/geo-bridge.url")
    for command in (["key", "list"], ["pop", "payroll"], ["push", "payroll", "paid"]):
        assert bridge.attempt("fabriq", "--url-file", own, *command) is None
        assert "the access key `geo-bridge` lacks" in bridge.last.log()
