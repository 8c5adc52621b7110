"""`geo-bridge follow`, run once or kept running."""

import re
from collections import namedtuple
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from harness import BRIDGE
from processes import PATIENCE_SECONDS
from server import READER

Scan = namedtuple("Scan", "rows written deleted bad")
SUMMARY = re.compile(r"scanned (\d+) rows in .*: (\d+) written, (\d+) deleted, (\d+) bad")


class Follower:
    """Settings are flags: `ca_file=PATH` is `--ca-file PATH`, True is a switch, and None drops a default."""

    def __init__(self, stack, cluster, table, source, **settings):
        defaults = {
            "cassandra": cluster.address,
            "source": source,
            "username": READER,
            "password_file": cluster.password_file,
            "ca_file": cluster.ca_file,
            **({} if settings.get("once") else {"listen": "127.0.0.1:0", "every": "200ms"}),
        }
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in (defaults | settings).items()
            if value is not None
        ]
        self.process = stack.spawn(BRIDGE, "follow", table, *flags)

    def summary(self):
        """Waits for a run with `once` to succeed, and gives what it logged of its scan."""
        assert self.process.status() == 0, self.process.output()
        (counts,) = SUMMARY.findall(self.process.output())
        return Scan(*map(int, counts))

    def complaint(self):
        """Waits for it to fail, and gives what it printed."""
        assert self.process.status() == 1, self.process.output()
        return self.process.output()

    def get(self, path):
        connection = HTTPConnection(self.process.printed_address(), timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            assert response.status == 200
            return response.read().decode()
        finally:
            connection.close()

    def families(self):
        return list(text_string_to_metric_families(self.get("/metrics")))

    def metric(self, name, **labels):
        samples = (sample for family in self.families() for sample in family.samples)
        (value,) = (s.value for s in samples if (s.name, s.labels) == (f"geo_bridge_follow_{name}", labels))
        return value

    def scans(self, result="complete"):
        return self.metric("scans_total", result=result)

    def wait_until(self, name, least, seconds=PATIENCE_SECONDS, **labels):
        self.process.wait_for(
            f"{name} {labels} to reach {least}", lambda: self.metric(name, **labels) >= least, seconds
        )

    def wait_for_first_scan(self, seconds=PATIENCE_SECONDS):
        self.wait_until("scans_total", 1, seconds, result="complete")

    def wait_for_fresh_scan(self):
        """Waits for the end of a scan that began after this call."""
        self.wait_until("scans_total", self.scans() + 2, result="complete")
