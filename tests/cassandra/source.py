"""A Cassandra table of features with the default columns, written as an application would."""

import json
import random
import secrets
import time

from cassandra import ConsistencyLevel
from cassandra.query import BatchStatement, BatchType

from processes import eventually
from server import KEYSPACE

COLUMNS = "grid text, feature_id text, payload text, x double, y double, state text"
OUTBOX_BUCKETS = 16
ROWS_PER_BATCH = 100


def create_table(cassandra, columns, key="grid, feature_id", name=None):
    name = name or f"{KEYSPACE}.t{secrets.token_hex(4)}"
    cassandra.execute(f"CREATE TABLE {name} ({columns}, PRIMARY KEY ({key}))")
    return name


def expected_content(row):
    try:
        members = json.loads(row.payload)
    except ValueError:
        members = None
    properties = members if isinstance(members, dict) else {"payload": row.payload}
    state = (row.state or "clean").lower()
    return {"x": row.x, "y": row.y, "state": state, "properties": properties | {"grid": row.grid}}


class Source:
    """`put`, `delete` and `announce` give steps, and `write` applies steps as one logged batch."""

    def __init__(self, cassandra, name=None):
        self.cassandra = cassandra
        self.name = create_table(cassandra, COLUMNS, name=name)
        self.outbox = None

    def add_outbox(self, columns="feature_id text, grid text"):
        self.outbox = create_table(self.cassandra, f"bucket int, at timeuuid, {columns}", key="bucket, at")
        return self.outbox

    def put(self, id, *, grid="g0", x=1.5, y=2.5, payload="{}", state="CLEAN", ttl=0, written_at=None):
        """`written_at` is the write time, in microseconds since 1970."""
        columns = "(grid, feature_id, payload, x, y, state) VALUES (%s, %s, %s, %s, %s, %s)"
        using = "USING TTL %s" + (f" AND TIMESTAMP {written_at}" if written_at else "")
        return f"INSERT INTO {self.name} {columns} {using}", (grid, id, payload, x, y, state, ttl)

    def delete(self, id, *, grid="g0"):
        return f"DELETE FROM {self.name} WHERE grid = %s AND feature_id = %s", (grid, id)

    def announce(self, id, *, bucket=None, **grid):
        values = {"bucket": random.randrange(OUTBOX_BUCKETS) if bucket is None else bucket, "feature_id": id, **grid}
        marks = ", ".join(["%s"] * len(values))
        return f"INSERT INTO {self.outbox} (at, {', '.join(values)}) VALUES (now(), {marks})", tuple(values.values())

    def write(self, *steps):
        batch = BatchStatement(BatchType.LOGGED, consistency_level=ConsistencyLevel.ALL)
        for statement, values in steps:
            batch.add(statement, values)
        self.cassandra.execute(batch)

    def publish(self, steps, entry):
        """Writes steps and their outbox entry in one batch.

        A follower may leave a slow batch to its next scan, so on a busy machine the entry is then written again.
        """
        began = time.monotonic()
        self.write(*steps, entry)
        is_late = time.monotonic() - began > 0.15
        while is_late:
            began = time.monotonic()
            self.write(entry)
            is_late = time.monotonic() - began > 1.5

    def add_index(self):
        """Indexes the id, and waits until the index can be used."""
        index = self.name.partition(".")[2] + "_id"
        self.cassandra.execute(f"CREATE INDEX {index} ON {self.name} (feature_id) USING 'sai'")
        usable = "SELECT index_name, is_queryable FROM system_views.sai_column_indexes"
        eventually(lambda: (index, True) in self.cassandra.execute(usable), "the index")

    def fill(self, rows, grids=10):
        """Puts rows f0, f1, ... into the grids g0, g1, ... in turn. Gives each id's grid."""
        homes = {f"f{row}": f"g{row % grids}" for row in range(rows)}
        steps = [self.put(id, grid=grid) for id, grid in homes.items()]
        for first in range(0, rows, ROWS_PER_BATCH):
            self.write(*steps[first : first + ROWS_PER_BATCH])
        return homes

    def contents(self):
        """What the mirror should hold, given that all rows are good and no id is in two grids."""
        return {row.feature_id: expected_content(row) for row in self.cassandra.execute(f"SELECT * FROM {self.name}")}
