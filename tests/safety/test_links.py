"""A slow link slows its users and fails none of them, and a cluster serves on over a link that is cut."""

import subprocess

import pytest

from harness import eventually, stop
from namespaces import FAR, NEAR, namespaces
from networks import behind_a_link, cluster_in
from nodes import by_way_of


@pytest.fixture
def network():
    with namespaces(network=True) as made:
        # Links would else fall back to TCP, around what these tests do to QUIC. Scrapes come from loopback.
        made.drop(f"ip saddr {{ {NEAR}, {FAR} }} ip daddr {NEAR} ip protocol tcp")
        yield made


@pytest.mark.parametrize(("count", "size", "rate"), [(200, 100_000, "5mbit"), (1, 1_000_000, "1mbit")])
def test_a_worker_behind_a_slow_link_runs_each_task_once(network, tmp_path, count, size, rate):
    with behind_a_link(network, tmp_path, rate) as (cluster, far):
        cluster.cli.ok("queue", "create", "dead")
        cluster.cli.ok("queue", "create", "q", "--max-attempts", 3, "--dead-letter", "dead")
        cluster.cli.ok("push", "q", feed=("x" * size + "\n") * count)
        runs = tmp_path / "runs"
        task = f'echo "$FABRIQ_ATTEMPT $(wc -c)" >> {runs}'
        worker = far.start("work", "q", "--concurrency", 64, "--", "sh", "-c", task)
        try:
            eventually(lambda: stats(cluster, "q")["acked"] == count, "every task to be done", within=120, every=0.5)
        finally:
            stop(worker)
        assert runs.read_text().splitlines() == [f"1 {size}"] * count


def test_a_push_over_a_slow_link_is_confirmed_and_stored_once(network, tmp_path):
    with behind_a_link(network, tmp_path, "5mbit") as (cluster, far):
        cluster.cli.ok("queue", "create", "q")
        lines = [f"{number}-".ljust(200, "x") for number in range(50_000)]
        far.ok("push", "q", feed="\n".join(lines), timeout=120)
        assert cluster.drain("q") == sorted(lines)


def stats(cluster, queue):
    return cluster.cli.lines("queue", "stats", queue, "--json")[0]


@pytest.mark.parametrize("ways", [[(0, 1)], [(0, 2), (2, 0)]], ids=["one way", "both ways"])
def test_a_cluster_serves_on_over_a_cut_link_and_names_it(network, tmp_path, ways):
    network.run("ip", "address", "add", NEAR, "dev", "lo")
    with cluster_in(network, tmp_path) as cluster:
        nodes = cluster.nodes
        ends = [nodes[number].address for number in ways[0]]
        cuts = [f"udp sport {nodes[one].port} udp dport {nodes[other].port}" for one, other in ways]
        network.drop(*cuts, table="cut")

        def names_it(status):
            return any("link" in problem and all(end in problem for end in ends) for problem in status["problems"])

        for node in nodes:
            assert not cluster.status_when(node, names_it, "the status to name the link")["healthy"]
            scrape = [
                *network.enter,
                "curl",
                "--disable",
                "-sS",
                "--interface",
                "127.0.0.1",
                f"http://{node.address}/metrics",
            ]
            [series] = (
                line
                for line in subprocess.check_output(scrape, text=True).splitlines()
                if line.startswith("fabriq_link_cut")
            )
            assert all(end in series for end in ends)

            cli, queue = cluster.client(by_way_of(cluster.url, node)), f"at{node.port}"
            cli.ok("queue", "create", queue, "--request-timeout", "3s")
            assert cli.ok("pop", queue, "--all", "--request-timeout", "3s") == ""
            keyed = "".join(f'{{"body": "{key}", "key": "{key}"}}\n' for key in range(100))
            cli.ok("push", queue, "--jsonl", "--request-timeout", "3s", feed=keyed)
            assert sorted(map(int, cli.ok("pop", queue, "--all").split())) == list(range(100))

        network.run("nft", "delete table inet cut")
        cluster.healthy(*nodes)
