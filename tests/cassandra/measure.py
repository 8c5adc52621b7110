"""Measures `geo-bridge follow`, and prints the figures as Markdown. docs/cassandra.md gives the method."""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

from cassandra.concurrent import execute_concurrent
from cassandra.query import SimpleStatement
from websockets.sync.client import connect

from follower import Follower
from harness import forget_settings, peak_memory_mib
from processes import PATIENCE_SECONDS
from server import FAST_JVM, KEYSPACE, Cassandra
from source import Source
from stack import Stack

SCAN_ROWS = [100_000, 1_000_000]
ROWS_PER_GRID = 100
UNTHROTTLED = 100_000_000
LONGEST_SCAN_SECONDS = 900
LATENCY_SAMPLES = 60
CLIENTS = 100
WRITES_PER_SECOND = 10
# Two rounds of the default settings: a second to scan the table, and a pause of ten.
WINDOW_SECONDS = 22


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def corner(grid):
    """The grids are squares of a tenth of a degree, a hundred to a row."""
    return grid % 100 / 10, grid // 100 / 10


def load(cassandra, grids):
    source = Source(cassandra)
    insert = f"INSERT INTO {source.name} (grid, feature_id, payload, x, y, state) VALUES (?, ?, ?, ?, ?, 'CLEAN');"
    batch = cassandra.session.prepare(f"BEGIN UNLOGGED BATCH {insert * ROWS_PER_GRID} APPLY BATCH")

    def values(grid):
        west, south = corner(grid)
        for row in range(ROWS_PER_GRID):
            payload = f'{{"kind": "cab", "seats": 4, "driver": "driver-{grid}-{row}", "rating": 4.5}}'
            yield from (f"g{grid}", f"f{grid}-{row}", payload, west + 0.01 + row * 0.0008, south + 0.05)

    execute_concurrent(cassandra.session, ((batch, list(values(grid))) for grid in range(grids)), concurrency=16)
    return source


def paced(count, per_second):
    began = time.monotonic()
    for step in range(count):
        yield step
        time.sleep(max(0, began + (step + 1) / per_second - time.monotonic()))


class Viewer:
    """A client of the bridge's WebSocket that watches one grid."""

    def __init__(self, sockets, stack, table, grid):
        url = f"ws://{stack.bridge_address}/v1/tables/{table}/feed"
        self.socket = sockets.enter_context(connect(url, proxy=None, max_queue=None))
        west, south = corner(grid)
        self.socket.send(json.dumps({"auth": stack.key, "bbox": [west, south, west + 0.1, south + 0.1]}))
        while self.receive()["type"] != "ready":
            pass

    def receive(self, seconds=PATIENCE_SECONDS):
        message = json.loads(self.socket.recv(seconds))
        assert message["type"] != "error", message
        return message

    def changes(self):
        """Counts the changes that it has been sent."""
        count = 0
        with suppress(TimeoutError):
            while True:
                count += len(self.receive(0).get("changes", []))
        return count


class Bench:
    def __init__(self, cassandra, stack, scale):
        self.cassandra, self.stack, self.scale = cassandra, stack, scale
        self.chance = Random(3)

    def scaled(self, count):
        return max(2, round(count * self.scale))

    def follow(self, source, **settings):
        """Starts a follower into a table with the source's name, and waits for its first scan."""
        follower = Follower(self.stack, self.cassandra, source.name, source.name, **settings)
        follower.wait_for_first_scan(LONGEST_SCAN_SECONDS)
        return follower

    def update(self, source, grid):
        """Moves a feature within its grid, and announces that if the source has an outbox."""
        id, (west, south) = f"f{grid}-{self.chance.randrange(ROWS_PER_GRID)}", corner(grid)
        put = source.put(id, grid=f"g{grid}", x=west + self.chance.uniform(0.01, 0.09), y=south + 0.05)
        source.write(put, *([source.announce(id, grid=f"g{grid}")] if source.outbox else []))

    def driver_seconds(self, source, rows):
        query = SimpleStatement(f"SELECT * FROM {source.name}", fetch_size=1000)
        began = time.monotonic()
        assert sum(1 for _ in self.cassandra.execute(query)) == rows
        return time.monotonic() - began

    def scans(self):
        print_header(
            "Rows", "First copy, rows/s", "Peak MiB", "Unchanged, rows/s", "Peak MiB", "Python driver paging, rows/s"
        )
        for size in SCAN_ROWS:
            grids = self.scaled(size // ROWS_PER_GRID)
            source, rows, cells = load(self.cassandra, grids), grids * ROWS_PER_GRID, []
            for writes in (rows, 0):
                follower = self.follow(source, rate=UNTHROTTLED, every="1h")
                with follower.process as process:
                    assert (follower.metric("rows_total"), follower.metric("writes_total")) == (rows, writes)
                    cells += [f"{rows / follower.metric('scan_seconds'):,.0f}", f"{peak_memory_mib(process.child):.0f}"]
            print_row(f"{rows:,}", *cells, f"{rows / self.driver_seconds(source, rows):,.0f}")

    def latency(self):
        source, delays = load(self.cassandra, 1), []
        with self.follow(source, outbox=source.add_outbox(), every="1h").process, ExitStack() as sockets:
            viewer = Viewer(sockets, self.stack, source.name, grid=0)
            for _ in range(self.scaled(LATENCY_SAMPLES)):
                # Uneven gaps keep the writes out of step with the polls.
                time.sleep(self.chance.uniform(0, 0.2))
                began = time.monotonic()
                self.update(source, grid=0)
                assert viewer.receive()["changes"]
                delays.append(1000 * (time.monotonic() - began))
        print_header("From a write with an outbox entry", "Writes", "Median, ms", "90%, ms", "Slowest, ms")
        points = [statistics.median(delays), statistics.quantiles(delays, n=10, method="inclusive")[-1], max(delays)]
        print_row("To a WebSocket client", len(delays), *(f"{point:.0f}" for point in points))

    def served(self, source):
        """Cassandra's own counts of partition reads and range reads, of the source and its outbox."""
        tables = {source.name, source.outbox}
        views = ("local_read_latency", "local_scan_latency")
        counters = (self.cassandra.execute(f"SELECT table_name, count FROM system_views.{view}") for view in views)
        return [sum(count for table, count in view if f"{KEYSPACE}.{table}" in tables) for view in counters]

    def window(self, title, source, clients, rows_read, each_second=lambda: None):
        """Prints what Cassandra serves while a writer runs. `rows_read` gives the readers' total so far."""

        def totals():
            return [time.monotonic(), *self.served(source), rows_read()]

        before = totals()
        for step in paced(self.scaled(WINDOW_SECONDS) * WRITES_PER_SECOND, WRITES_PER_SECOND):
            self.update(source, self.chance.randrange(clients))
            if step % WRITES_PER_SECOND == 0:
                each_second()
        seconds, *amounts = (after - earlier for after, earlier in zip(totals(), before, strict=True))
        print_row(title, *(f"{amount / seconds:,.1f}" for amount in amounts))

    def polling(self, clients):
        source, polls = load(self.cassandra, clients), []
        query = self.cassandra.session.prepare(f"SELECT * FROM {source.name} WHERE grid = ?")

        def poll():
            polls.extend(self.cassandra.session.execute_async(query, [f"g{grid}"]) for grid in range(clients))

        def rows_read():
            return sum(len(poll.result().current_rows) for poll in polls)

        self.window(f"{clients} polling", source, clients, rows_read, poll)

    def watching(self, clients, has_outbox):
        source = load(self.cassandra, clients)
        follower = self.follow(source, every=None, outbox=source.add_outbox() if has_outbox else None)

        def rows_read():
            return follower.metric("rows_total") + follower.metric("outbox_entries_total")

        with follower.process, ExitStack() as sockets:
            viewers = [Viewer(sockets, self.stack, source.name, grid) for grid in range(clients)]
            self.window(f"{clients} watching, {'with' if has_outbox else 'no'} outbox", source, clients, rows_read)
            follower.process.wait_for("the viewers to hear a change", lambda: sum(map(Viewer.changes, viewers)))

    def reads(self):
        clients = self.scaled(CLIENTS)
        print_header("Clients", "Partition reads/s", "Range reads/s", "Rows/s")
        self.polling(clients)
        self.watching(clients, has_outbox=False)
        self.watching(clients, has_outbox=True)


def main():
    parts = ["latency", "reads", "scans"]
    parser = argparse.ArgumentParser(prog="tests/cassandra/run measure", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows, clients, samples and durations")
    parser.add_argument("--only", choices=parts, help="make one of the measurements")
    options = parser.parse_args()
    forget_settings()
    with (
        tempfile.TemporaryDirectory(prefix="fabriq-cassandra-") as directory,
        Cassandra(Path(directory), FAST_JVM) as cassandra,
        Stack(Path(directory)) as stack,
    ):
        bench = Bench(cassandra, stack, options.scale)
        for part in [options.only] if options.only else parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
