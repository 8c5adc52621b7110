# One small node. server.py fills in the names that start with a dollar sign.
cluster_name: $cluster
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: GossipingPropertyFileSnitch
num_tokens: 1
initial_token: $token
auto_bootstrap: false
storage_compatibility_mode: NONE
auto_snapshot: false
batch_size_warn_threshold: 40KiB
# By default it takes 100,000 expired cells to make a read fail.
tombstone_failure_threshold: $tombstones_max

listen_address: $host
rpc_address: $host
storage_port: $storage_port
native_transport_port: $port
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters:
      - seeds: "$seed:$storage_port"

# A write is confirmed only once it is on disk, so a kill loses none.
commitlog_sync: batch

authenticator: PasswordAuthenticator
authorizer: CassandraAuthorizer
# The cache of credentials is how a test learns who has tried to sign in.
credentials_validity: 1h
# The one port takes clients both with and without TLS.
client_encryption_options:
  enabled: true
  optional: true
  keystore: $keystore
  ssl_context_factory:
    class_name: org.apache.cassandra.security.PEMBasedSslContextFactory

# A busy machine must not turn into failed requests.
read_request_timeout: 60s
range_request_timeout: 60s
write_request_timeout: 60s
request_timeout: 60s
native_transport_timeout: 60s
