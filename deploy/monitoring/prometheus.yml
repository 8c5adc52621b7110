# The rules and the dashboard take one job for each cluster, whose name starts with `fabriq`, and jobs that start with
# `geo-bridge` for bridges and followers.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fabriq
    static_configs:
      - targets: ["10.0.0.1:7400", "10.0.0.2:7400", "10.0.0.3:7400"]
  - job_name: geo-bridge
    static_configs:
      - targets: ["10.0.0.1:7500", "10.0.0.2:7500"]
