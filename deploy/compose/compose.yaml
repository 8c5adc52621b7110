# Three nodes and a bridge on one machine. After `make dist`, in this directory:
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
  environment:
    FABRIQ_DATA_DIR: /var/lib/fabriq
    FABRIQ_SECRET_FILE: /etc/fabriq/secret
    FABRIQ_LISTEN: 0.0.0.0:7400
    FABRIQ_JOIN: node1:7400,node2:7400,node3:7400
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

  bridge:
    <<: *container
    restart: unless-stopped
    depends_on: [node1]
    # The bridge exits while there is no cluster. Waiting here keeps it out of the engine's growing restart delay.
    command:
      - sh
      - -c
      - trap exit TERM; until fabriq cluster status >/dev/null 2>&1; do sleep 1; done; exec geo-bridge serve
    environment:
      FABRIQ_URL_FILE: /var/lib/fabriq/client.url
      GEO_BRIDGE_LISTEN: 0.0.0.0:7500
    volumes: ["node1:/var/lib/fabriq:ro"]
    ports: ["127.0.0.1:7500:7500/tcp"]

volumes:
  secret:
  node1:
  node2:
  node3:
