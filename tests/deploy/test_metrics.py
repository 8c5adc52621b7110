"""Prometheus scrapes a real node and bridge. The rules, the dashboard and the manual must fit what it finds."""

import json
import re
import shutil
import subprocess
from urllib.parse import urlencode

import pytest
import yaml

from follower import follower
from harness import ROOT, need
from load import ok, traffic
from machines import cluster
from sandbox import World
from support import DEPLOY, TLS, bearer, documented, eventually, http, key_of, shell, tool

PROMETHEUS = "127.0.0.1:9090"
MANUAL = (ROOT / "docs/monitoring.md").read_text()
RULES = [
    rule
    for group in yaml.safe_load((DEPLOY / "monitoring/alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
DASHBOARD = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
VARIABLES = {"$job": "fabriq", "$queue": ".*", "$bridge": "geo-bridge.*", "$__rate_interval": "10m"}
METRIC = r"(?:fabriq|geo_bridge)_\w+"
# A healthy cluster has no series of this gauge. The test that cuts a link holds its name and labels to real nodes.
LINK_CUT, LINK_LABELS = "fabriq_link_cut", ("one", "other")


def query(expression):
    for name, value in VARIABLES.items():
        expression = expression.replace(name, value)
    return json.loads(ok(http(f"http://{PROMETHEUS}/api/v1/query?{urlencode({'query': expression})}")))["data"][
        "result"
    ]


def check(expression, caption=""):
    """The expression parses, its selectors find series, and those have the labels that it and its caption name."""
    query(expression)
    named = set(re.findall(r"{{ *(?:\$labels\.)?(\w+) *}}", caption))
    named.update(*(re.findall(r"\w+", labels) for labels in re.findall(r"(?:by|ignoring) \((.*?)\)", expression)))
    selectors = re.findall(rf"\b({METRIC}|up)\b({{.*?}})?", expression)
    assert selectors, f"{expression} names no metric"
    for metric, matchers in selectors:
        if metric == LINK_CUT:
            labels = {"job", "instance", *LINK_LABELS}
        else:
            # Over a range, so that one failed scrape does not count.
            series = query(f"{metric}{matchers}[10m]")
            assert series, f"nothing matches {metric}{matchers}"
            labels = series[0]["metric"].keys()
        missing = {*named, *re.findall(r"(\w+)(?:=|!=|=~|!~)\"", matchers)} - labels
        assert not missing, f"{metric} lacks the labels {missing}"


def scrape_key(machine):
    return machine.operator.run(*documented("Monitoring", "fabriq key create", "monitoring.md")).strip()


def start_prometheus(directory, jobs, url):
    """With the example configuration, but for its targets and its pace."""
    config = yaml.safe_load((DEPLOY / "monitoring/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "2s"
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": [jobs[job["job_name"]]]}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    (directory / "fabriq-key").write_text(f"{key_of(url)}\n")
    shutil.copy(TLS / "ca.crt", directory / "fabriq-ca.crt")
    shutil.copy(DEPLOY / "monitoring/alerts.yml", directory)
    return subprocess.Popen(
        [
            "prometheus",
            f"--web.listen-address={PROMETHEUS}",
            "--log.level=warn",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
        ],
        cwd=directory,
    )


@pytest.fixture(scope="module")
def pages(image):
    """The text of each /metrics, while Prometheus runs and has two samples of each series."""
    need(shutil.which("prometheus"), "prometheus")
    world = World()
    try:
        machines = cluster(world, image, size=1)
        traffic(machines)
        [machine] = machines
        jobs = {"fabriq": machine.address, "geo-bridge": machine.bridge_address, "geo-bridge-followers": follower()}
        url = scrape_key(machine)
        with start_prometheus(world.folder("prometheus"), jobs, url) as prometheus:
            try:
                eventually(lambda: http(f"http://{PROMETHEUS}/-/ready")[0] == 200, "Prometheus")
                eventually(lambda: len(query("sum_over_time(up[10m]) >= 2")) == len(jobs), "two scrapes of each")
                keyed = [
                    ok(http(f"https://{jobs[job]}/metrics", headers=bearer(url))) for job in ("fabriq", "geo-bridge")
                ]
                yield [*keyed, ok(http(f"http://{jobs['geo-bridge-followers']}/metrics"))]
            finally:
                prometheus.kill()
    finally:
        world.end()


def test_promtool_finds_no_fault_in_the_metrics(pages):
    for page in pages:
        assert tool("promtool", "check", "metrics", stdin=page) == (0, "")
    assert tool("promtool", "check", "metrics", stdin=pages[0].replace("_sweeps_total", "_sweeps"))[0] != 0


def test_the_rules_use_only_what_exists(pages):
    for rule in RULES:
        check(rule["expr"], rule["annotations"]["summary"])


def test_a_scrape_without_a_key_gets_no_names_and_raises_its_alert(pages):
    [rule] = [rule for rule in RULES if rule["alert"] == "FabriqScrapeWithoutKey"]
    assert not query(rule["expr"])
    node, bridge = (query(f'up{{job="{job}"}}')[0]["metric"]["instance"] for job in ("fabriq", "geo-bridge"))
    keyless = "".join(ok(http(f"https://{target}/metrics")) for target in (node, bridge))
    assert [metric in keyless for metric in re.findall(METRIC, rule["expr"])] == [True, False]
    for name in ("orders", "events", "geo.buses"):
        assert name in "".join(pages)
        assert name not in keyless


def test_scrapes_with_a_key_go_on_while_the_cluster_is_down(world, image):
    first, *others = cluster(world, image)
    key = bearer(scrape_key(first))

    def shows(address, line):
        eventually(lambda: line in http(f"https://{address}/metrics", headers=key)[1].splitlines(), line, within=60)

    shows(first.address, "fabriq_shards_without_leader 0")
    shows(first.bridge_address, "geo_bridge_cluster_up 1")
    for machine in others:
        machine.node.kill()
    shows(first.address, "fabriq_shards_without_leader 32")
    first.node.kill()
    shows(first.bridge_address, "geo_bridge_cluster_up 0")


def test_a_healthy_node_reports_no_fault(pages):
    assert {"fabriq_shards_stopped 0", "fabriq_nodes_with_stalled_disk 0"} <= set(pages[0].splitlines())
    assert LINK_CUT not in pages[0]


def test_traffic_fills_the_histograms(world, image):
    """On three nodes, since a lone one has no follower."""
    machines = cluster(world, image)
    traffic(machines)
    text = "".join(ok(http(f"https://{machine.address}/metrics")) for machine in machines)
    for name in ("commit_seconds", "apply_seconds", "disk_sync_seconds", "follower_lag_entries"):
        assert re.search(rf"^fabriq_{name}_count [1-9]", text, re.MULTILINE), name
    assert 'fabriq_follower_lag_entries_bucket{le="4096"}' in text


def test_every_node_reports_a_cut_link_alike_until_it_is_mended(world, image):
    machines = cluster(world, image)
    ends = machines[1:]

    def isolate(state):
        """Isolated ports of a bridge reach every port but each other."""
        for machine in ends:
            shell(f"ip link set {machine.host.name} type bridge_slave isolated {state}")

    def scrape():
        return [ok(http(f"https://{machine.address}/metrics")) for machine in machines]

    def links(page):
        lines = re.findall(rf"^{LINK_CUT}{{(.*)}} 1$", page, re.MULTILINE)
        return [dict(re.findall(r'(\w+)="(.*?)"', line)) for line in lines]

    def all_report():
        pages = scrape()
        return all(map(links, pages)) and pages

    isolate("on")
    pages = eventually(all_report, "every node to report the link", within=60)
    [link] = links(pages[0])
    assert link.keys() == set(LINK_LABELS)
    assert set(link.values()) == {machine.address for machine in ends}
    # The alert would fire twice if two nodes gave the ends in different orders.
    assert all(links(page) == [link] for page in pages)
    assert f"# TYPE {LINK_CUT} gauge" in pages[0]
    isolate("off")
    eventually(lambda: LINK_CUT not in "".join(scrape()), "the series to go", within=60)


def test_the_dashboard_uses_only_what_exists_and_each_panel_has_data(pages):
    for target in (target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])):
        check(target["expr"], target.get("legendFormat", ""))
        if LINK_CUT in target["expr"] and not target.get("instant"):
            assert not query(target["expr"])
        else:
            eventually(lambda target=target: query(target["expr"]), f"data for {target['expr']}", within=30)
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            check(f"count by ({label}) ({selector})")


@pytest.mark.parametrize(
    ("expression", "caption", "complaint"),
    [
        ("sum(fabriq_connections", "", "parse error"),
        ("fabriq_connection", "", "nothing matches"),
        ('fabriq_nodes{state="dead"}', "", "nothing matches"),
        ('fabriq_nodes{status!="up"}', "", "lacks the labels"),
        ("sum by (name) (fabriq_queue_bytes)", "", "lacks the labels"),
        ("fabriq_disk_full", "{{ $labels.node }}", "lacks the labels"),
        ("fabriq_links_cut", "", "nothing matches"),
        ("max by (one, another) (fabriq_link_cut)", "", "lacks the labels"),
    ],
)
def test_a_planted_fault_is_found(pages, expression, caption, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(expression, caption)


def test_the_manual_lists_exactly_the_metrics_that_exist(pages):
    served = set(re.findall(r"^# TYPE (\w+) (\w+)", "".join(pages), re.MULTILINE)) | {(LINK_CUT, "gauge")}
    assert set(re.findall(rf"^\| `({METRIC}).*?` \| (\w+) \|", MANUAL, re.MULTILINE)) == served


def test_each_alert_has_a_case_and_a_row_in_the_manual():
    alerts = {rule["alert"] for rule in RULES}
    assert set(re.findall(r"alertname: (\w+)", (ROOT / "tests/deploy/alert-cases.yml").read_text())) == alerts
    assert set(re.findall(r"^\| `((?:Fabriq|GeoBridge)\w+)`", MANUAL, re.MULTILINE)) == alerts
