"""Runs the benchmark programs by turns on one cluster, and prints their rates. `bench/sdks/run` builds them first."""

import argparse
import json
import math
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import boto3  # type: ignore[import-untyped]

from harness import FABRIQ, ROOT, DevCluster, eventually, forget_settings, free_ports, stop

BUILT = ROOT / "target/bench-sdks"
PROGRAMS: dict[str, list[str | Path]] = {
    "Python": [sys.executable, ROOT / "bench/sdks/python/bench.py"],
    "TypeScript": ["node", BUILT / "bench/sdks/typescript/bench.mjs"],
    "Go": [BUILT / "go-bench"],
}
WORKER = "Python worker"
PEER_NAMES = {"aws": "AWS's SDK", "celery": "Celery"}
TARGET_RATIO = 3
TASKS_FOR_EACH_SECOND = 4_000
PATIENCE_S = 600


@dataclass
class Comparison:
    """The messages a second of each run."""

    name: str
    peer: str
    fabriq_rates: list[float] = field(default_factory=list)
    peer_rates: list[float] = field(default_factory=list)

    def ratio(self) -> float:
        return statistics.median(self.fabriq_rates) / statistics.median(self.peer_rates)

    def row(self) -> list[str]:
        # Rounded down, so that a near miss does not read as the target.
        ratio = f"{math.floor(self.ratio() * 10) / 10:.1f}"
        verdict = "met" if self.ratio() >= TARGET_RATIO else "missed"
        return [self.name, spread(self.fabriq_rates), PEER_NAMES[self.peer], spread(self.peer_rates), ratio, verdict]


class Bench:
    def __init__(self, cluster: DevCluster, redis_url: str, seconds: float) -> None:
        self.seconds = seconds
        endpoint = f"http://127.0.0.1:{cluster.port}"
        self.environment = os.environ | {
            "FABRIQ_URL": cluster.url,
            "REDIS_URL": redis_url,
            "SQS_ENDPOINT": endpoint,
            "AWS_ACCESS_KEY_ID": cluster.access_key,
            "AWS_SECRET_ACCESS_KEY": cluster.secret_key,
        }
        session = boto3.Session(cluster.access_key, cluster.secret_key, region_name="us-east-1")
        self.sqs = session.client("sqs", endpoint_url=endpoint)

    def take_turns(self, comparison: Comparison, run: int) -> None:
        """Which side goes first changes with each run."""
        turns = [("fabriq", comparison.fabriq_rates), (comparison.peer, comparison.peer_rates)]
        for side, rates in turns if run % 2 else reversed(turns):
            if comparison.name == WORKER:
                rates.append(self.run_tasks(side))
            else:
                rates.append(self.move_messages(comparison.name, side, f"{comparison.name.lower()}-{side}-{run}"))
            print(f"run {run}: {comparison.name}, {side}: {rates[-1]:,.0f} a second", file=sys.stderr)

    def move_messages(self, language: str, side: str, queue: str) -> float:
        if side == "aws":
            self.sqs.create_queue(QueueName=queue)
        else:
            self.output(FABRIQ, "queue", "create", queue)
        return self.rate(*PROGRAMS[language], side, queue, str(self.seconds))

    def run_tasks(self, side: str) -> float:
        count = math.ceil(self.seconds * TASKS_FOR_EACH_SECOND)
        return self.rate(sys.executable, ROOT / "bench/sdks/python/tasks.py", side, str(count))

    def rate(self, *command: str | Path) -> float:
        result = json.loads(self.output(*command).splitlines()[-1])
        return float(result["messages"] / result["seconds"])

    def output(self, *command: str | Path) -> bytes:
        """The program gets a process group of its own, so that its workers end with it."""
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, start_new_session=True) as program:
            try:
                printed, _ = program.communicate(timeout=self.seconds + PATIENCE_S)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(program.pid, signal.SIGKILL)
        if program.returncode != 0:
            sys.exit(f"bench/sdks/run: `{' '.join(map(str, command))}` ended with status {program.returncode}")
        return printed


@contextmanager
def redis(directory: str) -> Iterator[str]:
    """Gives the URL of a Redis with its default settings, under which it does not wait for the disk."""
    (port,) = free_ports(1)
    flags = ["--bind", "127.0.0.1", "--port", str(port), "--dir", directory]
    server = subprocess.Popen(["redis-server", *flags], stdout=subprocess.DEVNULL)

    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(is_listening, "Redis to listen")
        yield f"redis://127.0.0.1:{port}"
    finally:
        stop(server)


def spread(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def print_table(comparisons: list[Comparison], runs: int) -> None:
    heads = ["Client", "fabriq", "Peer", "Peer's rate", "Ratio", f"Target of {TARGET_RATIO}"]
    rows = [heads, *(comparison.row() for comparison in comparisons)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    print(f"Messages a second: the median, with the lowest and the highest. Runs of each: {runs}.\n")
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/sdks/run")
    tasks = f"a worker gets {TASKS_FOR_EACH_SECOND:,} tasks for each"
    parser.add_argument("--seconds", type=float, default=3, metavar="S", help=f"of pushing in a run; {tasks} (3)")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="of each program (3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every run's rate here")
    options = parser.parse_args()
    if not 0 < options.seconds < math.inf or options.runs < 1:
        parser.error("--seconds and --runs must be above zero")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no directory {options.json.parent}")
    if not FABRIQ.is_file():
        parser.error(f"{FABRIQ} is missing; `make build` builds target/release/fabriq")
    return options


def main() -> None:
    options = parse_options()
    forget_settings()
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    comparisons = [*(Comparison(language, "aws") for language in PROGRAMS), Comparison(WORKER, "celery")]
    # Not in /tmp, which may be memory.
    with (
        tempfile.TemporaryDirectory(dir=BUILT) as directory,
        DevCluster(Path(directory, "cluster"), 3) as cluster,
        redis(directory) as redis_url,
    ):
        bench = Bench(cluster, redis_url, options.seconds)
        for run in range(1, options.runs + 1):
            for comparison in comparisons:
                bench.take_turns(comparison, run)
    print_table(comparisons, options.runs)
    if options.json:
        results = [asdict(comparison) | {"ratio": comparison.ratio()} for comparison in comparisons]
        report = {"seconds": options.seconds, "target_ratio": TARGET_RATIO, "comparisons": results}
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
