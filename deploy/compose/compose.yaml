# Three nodes and a bridge on one machine. After `make dist`, in this directory:
#   ../certify ../../target/tls fabriq localhost 127.0.0.1 node1 node2 node3
#   ../certify ../../target/tls geo-bridge localhost 127.0.0.1 bridge
#   chmod 644 ../../target/tls/fabriq.key ../../target/tls/geo-bridge.key    # for the containers' user
#   docker compose up --build --detach
#   docker compose exec node1 touch /var/lib/fabriq/found    # once, to start a new cluster
name: fabriq

x-container: &container
  image: fabriq:local
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    secret: {condition: service_completed_successfully}
  secrets: [fabriq.crt, fabriq.key]
  environment:
    FABRIQ_DATA_DIR: /var/lib/fabriq
    FABRIQ_SECRET_FILE: /etc/fabriq/secret
    FABRIQ_LISTEN: 0.0.0.0:7400
    FABRIQ_JOIN: node1:7400,node2:7400,node3:7400
    FABRIQ_HTTP_CERT: /run/secrets/fabriq.crt
    FABRIQ_HTTP_KEY: /run/secrets/fabriq.key
    # For commands that are run in the container.
    FABRIQ_URL_FILE: /var/lib/fabriq/client.url

services:
  # Makes the cluster's secret, the first time.
  secret:
    <<: *container
    build: {context: ../.., dockerfile: deploy/Containerfile}
    network_mode: none
    command:
      - sh
      - -c
      - umask 077; test -s /etc/fabriq/secret || head -c 33 /dev/urandom | base64 >/etc/fabriq/secret
    volumes: ["secret:/etc/fabriq"]

  node1:
    <<: *node
    command: [fabriq, serve, "--advertise=node1:7400"]
    volumes: ["node1:/var/lib/fabriq", "secret:/etc/fabriq:ro"]
    ports: ["127.0.0.1:7400:7400/tcp", "127.0.0.1:7400:7400/udp"]

  node2:
    <<: *node
    command: [fabriq, serve, "--advertise=node2:7400"]
    volumes: ["node2:/var/lib/fabriq", "secret:/etc/fabriq:ro"]

  node3:
    <<: *node
    command: [fabriq, serve, "--advertise=node3:7400"]
    volumes: ["node3:/var/lib/fabriq", "secret:/etc/fabriq:ro"]

  # Makes the bridge's key, the first time, once all three nodes are there to be named in its URL. It covers the tables
  # and queues whose names start with `geo.`.
  bridge-key:
    <<: *container
    restart: on-failure
    depends_on: [node1]
    command:
      - sh
      - -c
      - |
        test -s /etc/fabriq/url && exit
        trap exit TERM
        until fabriq cluster status --json 2>/dev/null | grep -q '"copies":3'; do sleep 1; done
        umask 077
        fabriq key create geo-bridge --admin 'geo.*' --admin '_geo-bridge.*' >/etc/fabriq/url
    environment:
      FABRIQ_URL_FILE: /var/lib/fabriq/client.url
    volumes: ["node1:/var/lib/fabriq:ro", "bridge:/etc/fabriq"]

  bridge:
    <<: *container
    restart: unless-stopped
    depends_on: [bridge-key]
    # The bridge exits while it has no key or no cluster. Waiting here keeps it out of the engine's growing restart delay.
    command:
      - sh
      - -c
      - |
        trap exit TERM
        until test -s /etc/fabriq/url && fabriq cluster status >/dev/null; do sleep 1; done
        exec geo-bridge serve
    secrets: [geo-bridge.crt, geo-bridge.key]
    environment:
      FABRIQ_URL_FILE: /etc/fabriq/url
      GEO_BRIDGE_LISTEN: 0.0.0.0:7500
      GEO_BRIDGE_HTTP_CERT: /run/secrets/geo-bridge.crt
      GEO_BRIDGE_HTTP_KEY: /run/secrets/geo-bridge.key
    volumes: ["bridge:/etc/fabriq:ro"]
    ports: ["127.0.0.1:7500:7500/tcp"]

secrets:
  fabriq.crt: {file: ../../target/tls/fabriq.crt}
  fabriq.key: {file: ../../target/tls/fabriq.key}
  geo-bridge.crt: {file: ../../target/tls/geo-bridge.crt}
  geo-bridge.key: {file: ../../target/tls/geo-bridge.key}

volumes:
  secret:
  node1:
  node2:
  node3:
  bridge:
