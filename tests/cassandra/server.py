"""One Apache Cassandra node on a loopback address, with passwords and TLS."""

import secrets
import ssl
import subprocess
from string import Template

from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.policies import RoundRobinPolicy

from harness import ROOT, certify, free_ports, random_loopback_host
from processes import PATIENCE_SECONDS, SUITE, Process

LIB = ROOT / "target/cassandra/server/lib"
KEYSPACE = "geo"
READER = "reader"
START_SECONDS = 300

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
    "cassandra.ring_delay_ms=0",
    "cassandra.skip_wait_for_gossip_to_settle=0",
    "cassandra.superuser_setup_delay_ms=0",
    "cassandra.auth_bcrypt_gensalt_log2_rounds=4",
    "java.net.preferIPv4Stack=true",
    f"logback.configurationFile={SUITE / 'logback.xml'}",
]


class Cassandra:
    """Serves for the length of a `with` block. The role READER may only read, and only KEYSPACE."""

    def __init__(self, directory, jvm=QUICK_JVM):
        self.directory, self.jvm = directory, jvm
        self.host = random_loopback_host()
        self.port, self.storage_port = free_ports(2, self.host)
        self.address = f"{self.host}:{self.port}"
        self.ca_file = certify(directory / "authority.pem")
        self.password = secrets.token_hex(8)
        self.password_file = directory / "password"
        self.password_file.write_text(self.password + "\n")
        self.process = self.driver = None
        self.configure()

    def configure(self):
        certificate = certify(self.directory / "node.pem", self.ca_file, self.host)
        keystore = self.directory / "keystore.pem"
        keystore.write_text(certificate.with_suffix(".key").read_text() + certificate.read_text())
        settings = Template((SUITE / "cassandra.yaml").read_text()).substitute(
            host=self.host, port=self.port, storage_port=self.storage_port, keystore=keystore
        )
        (self.directory / "cassandra.yaml").write_text(settings)

    def __enter__(self):
        try:
            self.start()
            self.execute(
                f"CREATE KEYSPACE {KEYSPACE} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}"
            )
            self.execute(f"CREATE ROLE {READER} WITH LOGIN = true AND PASSWORD = '{self.password}'")
            self.execute(f"GRANT SELECT ON KEYSPACE {KEYSPACE} TO {READER}")
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        version = subprocess.check_output(["java", "--version"], text=True)
        assert version.split()[1].startswith("17"), f"Cassandra 5 needs Java 17 first on the PATH, not {version}"
        is_first = self.process is None
        properties = [
            *PROPERTIES,
            f"cassandra.config={(self.directory / 'cassandra.yaml').as_uri()}",
            f"cassandra.storagedir={self.directory / 'data'}",
        ]
        options = [f"-D{setting}" for setting in properties]
        for module, packages in OPENED.items():
            options += [f"--add-opens={module}/{package}=ALL-UNNAMED" for package in packages.split()]
        options += [f"-javaagent:{next(LIB.glob('jamm-*.jar'))}", "-cp", LIB / "*"]
        self.process = Process(
            ["java", *self.jvm, *options, "org.apache.cassandra.service.CassandraDaemon"], self.directory
        )
        signs = ["Startup complete", *(["Created default superuser"] if is_first else [])]
        self.process.wait_for(
            "Cassandra to serve", lambda: all(sign in self.process.output() for sign in signs), START_SECONDS
        )
        self.connect()

    def connect(self):
        profile = ExecutionProfile(RoundRobinPolicy(), request_timeout=PATIENCE_SECONDS)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(self.ca_file)
        self.driver = Cluster(
            [self.host],
            self.port,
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
