# docs/monitoring.md says what to do about each alert.
groups:
  - name: fabriq-cluster
    rules:
      - alert: FabriqTargetDown
        expr: up{job=~"(fabriq|geo-bridge).*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} gives no metrics"}
      # Only a scrape with a key gets the second series. Without one, no alert about a queue can fire.
      - alert: FabriqScrapeWithoutKey
        expr: fabriq_shards_led unless fabriq_queues_not_shown
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is scraped without a key, so its queues are not watched"}
      - alert: FabriqNodeDown
        expr: max by (job) (fabriq_nodes{state="down"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A node of {{ $labels.job }} is down or cut off"}
      # The least, because a node that is cut off knows no leader while the others serve.
      - alert: FabriqShardsWithoutLeader
        expr: min by (job) (fabriq_shards_without_leader) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} shards of {{ $labels.job }} have no leader"}
      - alert: FabriqShardsShortOfCopies
        expr: max by (job) (fabriq_shards_short_of_copies) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} shards of {{ $labels.job }} lack a copy"}
      # A node that is down has an alert of its own.
      - alert: FabriqTooFewNodes
        expr: max by (job) (sum by (job, instance) (fabriq_nodes)) < max by (job) (fabriq_copies_wanted)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job }} has too few nodes for its copies: only {{ $value }}"}
      - alert: FabriqShardsStopped
        expr: max by (job) (fabriq_shards_stopped) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} shards of {{ $labels.job }} have a copy that stopped at an entry it cannot apply"}
      # Every node reports the link, with its ends in the same order.
      - alert: FabriqLinkCut
        expr: max by (job, one, other) (fabriq_link_cut) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.one }} and {{ $labels.other }} reach each other only through a third node"}
      - alert: FabriqElectionsGoOn
        expr: sum by (job) (rate(fabriq_elections_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The leaders of {{ $labels.job }} keep changing"}
      - alert: FabriqMixedVersions
        expr: count by (job) (count by (job, version) (fabriq_build_info)) > 1
        for: 2h
        labels: {severity: info}
        annotations: {summary: "The nodes of {{ $labels.job }} run {{ $value }} versions"}

  - name: fabriq-disks
    rules:
      - alert: FabriqDiskFull
        expr: fabriq_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is down to its disk reserve, and pushes are refused"}
      # In these two, 2 ^ 30 is the default --disk-reserve. A node stops taking copies a little above it, and may stay there.
      - alert: FabriqDiskLow
        expr: fabriq_disk_free_bytes < 2 * 2 ^ 30 unless fabriq_disk_full == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is near its disk reserve, where it takes no more copies"}
      - alert: FabriqDiskFilling
        expr: predict_linear(fabriq_disk_free_bytes[1h], 4 * 3600) < 2 ^ 30
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} will reach its disk reserve within four hours"}
      # Every node counts the stalled disks of the whole cluster, so `instance` does not say whose it is.
      - alert: FabriqDiskStalled
        expr: max by (job) (fabriq_nodes_with_stalled_disk) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "A node of {{ $labels.job }} has a disk that does not finish its reads or writes"}
      - alert: FabriqDiskSlow
        expr: histogram_quantile(0.99, rate(fabriq_disk_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.instance }} is slow to sync"}

  - name: fabriq-queues
    rules:
      # Dead letters are meant to wait. Change the pattern to fit the names of your dead-letter queues.
      - alert: FabriqBacklogOld
        expr: max by (job, queue) (fabriq_queue_oldest_age_seconds{queue!~"(?i).*(dead|dlq).*"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A message has waited over 15 minutes in {{ $labels.queue }}"}
      - alert: FabriqDeadLetters
        expr: sum by (job, queue) (increase(fabriq_queue_events_total{event="dead_lettered"}[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Messages of {{ $labels.queue }} went to its dead-letter queue"}
      - alert: FabriqMessagesExpired
        expr: sum by (job, queue) (increase(fabriq_queue_events_total{event="expired"}[15m])) > 0
        labels: {severity: info}
        annotations: {summary: "Messages of {{ $labels.queue }} expired unfinished"}
      - alert: FabriqMessagesUnmatched
        expr: sum by (job, topic) (increase(fabriq_topic_unmatched_total[15m])) > 0
        labels: {severity: info}
        annotations: {summary: "Messages of {{ $labels.topic }} passed no subscription's filter"}
      # Without `instance`, so that a change of leader does not start the wait again.
      - alert: FabriqGroupBehind
        expr: max by (job, group, topic) (fabriq_group_lag) > 10000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} is {{ $value }} records behind in {{ $labels.topic }}"}
      - alert: FabriqGroupOvertaken
        expr: max by (job, group, topic) (fabriq_group_overtaken) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.topic }} dropped {{ $value }} records before group {{ $labels.group }} had them"}

  - name: geo-bridge
    rules:
      - alert: GeoBridgeCutOff
        expr: geo_bridge_cluster_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot reach its cluster"}
      - alert: GeoBridgeBehind
        expr: max by (job, queue) (fabriq_queue_oldest_age_seconds{queue=~".+[.]changes"}) > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Changes wait over a minute in {{ $labels.queue }}"}
      - alert: GeoBridgeScansFailing
        expr: |
          increase(geo_bridge_follow_scans_total{result="failed"}[15m]) > 0
          unless ignoring (result) increase(geo_bridge_follow_scans_total{result="complete"}[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} completes no scan of Cassandra"}
      - alert: GeoBridgeBadRows
        expr: increase(geo_bridge_follow_bad_rows_total[15m]) > 0
        labels: {severity: info}
        annotations: {summary: "{{ $labels.instance }} finds rows that it cannot mirror"}
