"""Apache Cassandra on this machine, with passwords and TLS, and one node in each datacenter."""

import secrets
import ssl
import subprocess
from itertools import permutations
from string import Template

from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.policies import WhiteListRoundRobinPolicy

from harness import ROOT, certify, free_ports, random_loopback_host
from processes import PATIENCE_SECONDS, SUITE, Process, eventually

LIB = ROOT / "target/cassandra/server/lib"
KEYSPACE = "geo"
READER = "reader"
START_SECONDS = 300
TOMBSTONES_MAX = 1000

QUICK_JVM = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
FAST_JVM = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"]

# The parts of Java 17 that Cassandra reaches into.
OPENED = {
    "java.base": "java.io java.lang java.lang.module java.lang.reflect java.math java.net java.nio java.util "
    "java.util.concurrent java.util.concurrent.atomic jdk.internal.loader jdk.internal.math jdk.internal.misc "
    "jdk.internal.module jdk.internal.ref jdk.internal.reflect jdk.internal.util.jar sun.nio.ch",
    "java.rmi": "sun.rmi.registry sun.rmi.server",
    "java.sql": "java.sql",
    "jdk.management": "com.sun.management.internal",
}
PROPERTIES = [
    "cassandra-foreground=true",
    "cassandra.allow_unsafe_join=true",
    "cassandra.ring_delay_ms=0",
    "cassandra.skip_wait_for_gossip_to_settle=0",
    "cassandra.superuser_setup_delay_ms=0",
    "cassandra.auth_bcrypt_gensalt_log2_rounds=4",
    "java.net.preferIPv4Stack=true",
    f"logback.configurationFile={SUITE / 'logback.xml'}",
]


class Node:
    def __init__(self, cluster, datacenter, host):
        self.cluster, self.datacenter, self.host = cluster, datacenter, host
        self.directory, self.address = cluster.directory / datacenter, f"{host}:{cluster.port}"
        self.process = self.driver = None

    def configure(self, token):
        cluster = self.cluster
        self.directory.mkdir()
        certificate = certify(self.directory / "node.pem", cluster.ca_file, self.host)
        keystore = self.directory / "keystore.pem"
        keystore.write_text(certificate.with_suffix(".key").read_text() + certificate.read_text())
        settings = Template((SUITE / "cassandra.yaml").read_text()).substitute(
            cluster=cluster.name,
            token=token,
            tombstones_max=TOMBSTONES_MAX,
            host=self.host,
            port=cluster.port,
            storage_port=cluster.storage_port,
            seed=cluster.nodes[0].host,
            keystore=keystore,
        )
        (self.directory / "cassandra.yaml").write_text(settings)
        (self.directory / "rackdc.properties").write_text(f"dc={self.datacenter}\nrack=only\n")

    def launch(self):
        properties = [
            *PROPERTIES,
            f"cassandra.config={(self.directory / 'cassandra.yaml').as_uri()}",
            f"cassandra-rackdc.properties={(self.directory / 'rackdc.properties').as_uri()}",
            f"cassandra.storagedir={self.directory / 'data'}",
        ]
        options = [f"-D{setting}" for setting in properties]
        for module, packages in OPENED.items():
            options += [f"--add-opens={module}/{package}=ALL-UNNAMED" for package in packages.split()]
        options += [f"-javaagent:{next(LIB.glob('jamm-*.jar'))}", "-cp", LIB / "*"]
        self.process = Process(
            ["java", *self.cluster.jvm, *options, "org.apache.cassandra.service.CassandraDaemon"], self.directory
        )

    def wait_for_log(self, sign):
        self.process.wait_for(f"Cassandra to log {sign!r}", lambda: sign in self.process.output(), START_SECONDS)

    def connect(self):
        profile = ExecutionProfile(WhiteListRoundRobinPolicy([self.host]), request_timeout=PATIENCE_SECONDS)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(self.cluster.ca_file)
        self.driver = Cluster(
            [self.host],
            self.cluster.port,
            auth_provider=PlainTextAuthProvider("cassandra", "cassandra"),
            ssl_context=tls,
            protocol_version=4,
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            connect_timeout=PATIENCE_SECONDS,
            control_connection_timeout=PATIENCE_SECONDS,
            schema_metadata_enabled=False,
            max_schema_agreement_wait=0,
        )
        self.session = self.driver.connect()

    def kill(self):
        if self.process:
            self.process.kill()
        if self.driver:
            self.driver.shutdown()

    def execute(self, statement, values=None):
        return self.session.execute(statement, values)

    def knows_the_ring(self):
        peers = [peer for peer in self.execute("SELECT tokens, rpc_address FROM system.peers") if all(peer)]
        return len(peers) == len(self.cluster.nodes) - 1

    def range_reads(self, table):
        """How many it has served of KEYSPACE.TABLE. A page of a scan takes at least one."""
        query = "SELECT count FROM system_views.local_scan_latency WHERE keyspace_name = %s AND table_name = %s"
        return self.execute(query, table.split(".")).one()[0]


class Cassandra:
    """Serves for the length of a `with` block. The role READER may only read, and only KEYSPACE.

    Its first node is on loopback, in the datacenter `east`. `hosts` gives the address of each further datacenter.
    """

    def __init__(self, directory, jvm=QUICK_JVM, **hosts):
        self.directory, self.jvm, self.name = directory, jvm, f"c{secrets.token_hex(4)}"
        hosts = {"east": random_loopback_host()} | hosts
        self.port, self.storage_port = free_ports(2, hosts["east"])
        self.nodes = [Node(self, datacenter, host) for datacenter, host in hosts.items()]
        self.address = self.nodes[0].address
        self.ca_file = certify(directory / "authority.pem")
        self.password = secrets.token_hex(8)
        self.password_file = directory / "password"
        self.password_file.write_text(self.password + "\n")
        # With tokens that adjoin, the first node keeps the first role when the others turn up.
        for token, node in enumerate(self.nodes):
            node.configure(token)

    def __enter__(self):
        try:
            self.start(is_first=True)
            self.execute(f"CREATE KEYSPACE {KEYSPACE} WITH {replication(self.nodes)}")
            self.add_role(READER)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self, is_first=False):
        version = subprocess.check_output(["java", "--version"], text=True)
        assert version.split()[1].startswith("17"), f"Cassandra 5 needs Java 17 first on the PATH, not {version}"
        # One at a time: nodes that start together may never form a ring.
        for node in self.nodes:
            node.launch()
            node.wait_for_log("Startup complete")
            if is_first and node is self.nodes[0]:
                node.wait_for_log("Created default superuser")
        for node, other in permutations(self.nodes, 2):
            node.wait_for_log(f"{other.host}:{self.storage_port} is now UP")
        for node in self.nodes:
            node.connect()
        self.session = self.nodes[0].session
        if is_first and len(self.nodes) > 1:
            eventually(lambda: all(node.knows_the_ring() for node in self.nodes), "the nodes to form a ring")
            self.replicate("system_auth", self.nodes)

    def kill(self):
        for node in self.nodes:
            node.kill()

    def execute(self, statement, values=None):
        """Runs it on the first node. All nodes have a change to the schema by the time that this returns."""
        result = self.session.execute(statement, values)
        if len(self.nodes) > 1:
            query = "SELECT schema_version FROM system.local"
            eventually(lambda: len({node.execute(query).one() for node in self.nodes}) == 1, "one schema")
        return result

    def replicate(self, keyspace, nodes):
        """Sends a keyspace's writes to these nodes from now on. None of them gains or loses a row by that."""
        self.execute(f"ALTER KEYSPACE {keyspace} WITH {replication(nodes)}")

    def add_role(self, name):
        self.execute(f"CREATE ROLE {name} WITH LOGIN = true AND PASSWORD = '{self.password}'")
        self.execute(f"GRANT SELECT ON KEYSPACE {KEYSPACE} TO {name}")


def replication(nodes):
    return f"replication = { ({'class': 'NetworkTopologyStrategy'} | {node.datacenter: 1 for node in nodes}) }"
