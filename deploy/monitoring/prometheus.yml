# The rules and the dashboard take one job for each cluster, whose name starts with `fabriq`, and jobs that start with
# `geo-bridge` for bridges and followers.
#
# Two files go beside this one. fabriq-ca.crt is the authority of the servers' certificates, and fabriq-key holds KEY:SECRET:
#   fabriq key create prometheus --see '*' | cut -d/ -f3 | cut -d@ -f1
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fabriq
    scheme: https
    tls_config: {ca_file: fabriq-ca.crt}
    authorization: {credentials_file: fabriq-key}
    static_configs:
      - targets: ["10.0.0.1:7400", "10.0.0.2:7400", "10.0.0.3:7400"]
  - job_name: geo-bridge
    scheme: https
    tls_config: {ca_file: fabriq-ca.crt}
    authorization: {credentials_file: fabriq-key}
    static_configs:
      - targets: ["10.0.0.1:7500", "10.0.0.2:7500"]
  # A follower's port is plain HTTP and its series have no names, so it is sent no key.
  - job_name: geo-bridge-followers
    static_configs:
      - targets: [] # such as "10.0.0.1:7501"
