"""`/readyz` keeps a node in a load balancer for as long as it can serve anything."""

from harness import eventually
from nodes import PATIENCE, Cluster, key_of


def test_three_of_five_nodes_are_ready_and_one_of_five_is_not(tmp_path):
    with Cluster(tmp_path, shards=10) as cluster:
        nodes = cluster.launch(5)
        cluster.cli.ok("queue", "create", "q")
        status = cluster.healthy(*nodes)
        # Two that share a shard, which is then left without a majority.
        doomed = {node["address"] for node in status["nodes"] if node["id"] in status["shards"][0]["voters"][:2]}
        dead, living = ([node for node in nodes if (node.address in doomed) == fate] for fate in (True, False))
        for node in dead:
            node.kill()

        def has_settled(status):
            up = {node["id"] for node in status["nodes"] if node["alive"]}
            led = [shard["leader"] in up for shard in status["shards"]]
            able = [len(up.intersection(shard["voters"])) >= 2 for shard in status["shards"]]
            return len(up) == 3 and led == able and not status["shards"][0]["leader"]

        for node in living:
            cluster.status_when(node, has_settled, "the shards with a majority, and only those, to have leaders")
            assert node.call("GET", "/readyz").status == 200
            assert node.call("POST", "/v1/queues/q/messages", key_of(cluster.url), {"body": "served"}).status == 200

        last, *others = living
        for node in others:
            node.kill()
        eventually(lambda: last.call("GET", "/readyz").status == 503, "the last node to be unready", PATIENCE)
        assert last.call("GET", "/healthz").status == 200
