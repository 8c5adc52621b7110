# For `promtool test rules`. Each case has series that fire its alert, and near misses that must not.
rule_files: [../../deploy/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="fabriq", instance="a"}', values: 0x10}
      - {series: 'up{job="fabriq", instance="restarted"}', values: 1 1 1 1 1 0 0 1}
      - {series: 'up{job="other", instance="b"}', values: 0x10}
    alert_rule_test:
      - alertname: FabriqTargetDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq, instance: a}
            exp_annotations: {summary: "a gives no metrics"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_shards_led{instance="a"}', values: 0x10}
      - {series: 'fabriq_shards_led{instance="b"}', values: 11x10}
      - {series: 'fabriq_queues_not_shown{instance="b"}', values: 0x10}
    alert_rule_test:
      - alertname: FabriqScrapeWithoutKey
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is scraped without a key, so its queues are not watched"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_nodes{job="two-of-three", instance="a", state="up"}', values: 2x10}
      - {series: 'fabriq_nodes{job="two-of-three", instance="a", state="down"}', values: 0x10}
      - {series: 'fabriq_copies_wanted{job="two-of-three", instance="a"}', values: 3x10}
      - {series: 'fabriq_nodes{job="four-of-five", instance="a", state="up"}', values: 4x10}
      - {series: 'fabriq_nodes{job="four-of-five", instance="a", state="down"}', values: 0x10}
      - {series: 'fabriq_copies_wanted{job="four-of-five", instance="a"}', values: 5x10}
      - {series: 'fabriq_nodes{job="one-copy", instance="a", state="up"}', values: 1x10}
      - {series: 'fabriq_nodes{job="one-copy", instance="a", state="down"}', values: 0x10}
      - {series: 'fabriq_copies_wanted{job="one-copy", instance="a"}', values: 1x10}
      - {series: 'fabriq_nodes{job="one-down", instance="a", state="up"}', values: 2x10}
      - {series: 'fabriq_nodes{job="one-down", instance="a", state="down"}', values: 1x10}
      - {series: 'fabriq_copies_wanted{job="one-down", instance="a"}', values: 3x10}
      - {series: 'fabriq_nodes{job="enough", instance="a", state="up"}', values: 5x10}
      - {series: 'fabriq_nodes{job="enough", instance="a", state="down"}', values: 0x10}
      - {series: 'fabriq_copies_wanted{job="enough", instance="a"}', values: 5x10}
    alert_rule_test:
      - alertname: FabriqTooFewNodes
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: two-of-three}
            exp_annotations: {summary: "two-of-three has too few nodes for its copies: only 2"}
          - exp_labels: {severity: critical, job: four-of-five}
            exp_annotations: {summary: "four-of-five has too few nodes for its copies: only 4"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_shards_stopped{job="fabriq", instance="a"}', values: 2x5}
      - {series: 'fabriq_shards_stopped{job="fabriq", instance="b"}', values: 2x5}
      - {series: 'fabriq_shards_stopped{job="fabriq", instance="cut-off"}', values: 0x5}
      - {series: 'fabriq_shards_stopped{job="well"}', values: 0x5}
      - {series: 'fabriq_shards_stopped{job="restarted"}', values: 1 1 0x3}
    alert_rule_test:
      - alertname: FabriqShardsStopped
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: fabriq}
            exp_annotations: {summary: "2 shards of fabriq have a copy that stopped at an entry it cannot apply"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_link_cut{job="fabriq", instance="a", one="a", other="b"}', values: 1x10}
      - {series: 'fabriq_link_cut{job="fabriq", instance="b", one="a", other="b"}', values: 1x10}
      - {series: 'fabriq_link_cut{job="fabriq", instance="c", one="a", other="b"}', values: 1x10}
      - {series: 'fabriq_link_cut{job="fabriq", instance="c", one="a", other="d"}', values: 1x10}
      - {series: 'fabriq_link_cut{job="mended", instance="a", one="a", other="b"}', values: 1x5 stale}
      - {series: 'fabriq_link_cut{job="just-cut", instance="a", one="a", other="b"}', values: _x4 1x5}
    alert_rule_test:
      - alertname: FabriqLinkCut
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq, one: a, other: b}
            exp_annotations: {summary: "a and b reach each other only through a third node"}
          - exp_labels: {severity: warning, job: fabriq, one: a, other: d}
            exp_annotations: {summary: "a and d reach each other only through a third node"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_nodes{job="fabriq", instance="a", state="down"}', values: 1x5}
      - {series: 'fabriq_nodes{job="fabriq", instance="b", state="down"}', values: 1x5}
      - {series: 'fabriq_nodes{job="well", state="down"}', values: 0x5}
      - {series: 'fabriq_nodes{job="well", state="up"}', values: 3x5}
    alert_rule_test:
      - alertname: FabriqNodeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq}
            exp_annotations: {summary: "A node of fabriq is down or cut off"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_shards_without_leader{job="fabriq", instance="a"}', values: 32x5}
      - {series: 'fabriq_shards_without_leader{job="one-cut-off", instance="a"}', values: 32x5}
      - {series: 'fabriq_shards_without_leader{job="one-cut-off", instance="b"}', values: 0x5}
    alert_rule_test:
      - alertname: FabriqShardsWithoutLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: fabriq}
            exp_annotations: {summary: "32 shards of fabriq have no leader"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_shards_short_of_copies{job="fabriq"}', values: 4x40}
      - {series: 'fabriq_shards_short_of_copies{job="growing"}', values: 0x20 9x20}
    alert_rule_test:
      - alertname: FabriqShardsShortOfCopies
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq}
            exp_annotations: {summary: "4 shards of fabriq lack a copy"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_elections_total{job="fabriq"}', values: 0+1x40}
      - {series: 'fabriq_elections_total{job="upgraded"}', values: 0x24 0+20x10}
    alert_rule_test:
      - alertname: FabriqElectionsGoOn
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq}
            exp_annotations: {summary: "The leaders of fabriq keep changing"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_build_info{job="fabriq", instance="a", version="1"}', values: 1x125}
      - {series: 'fabriq_build_info{job="fabriq", instance="b", version="2"}', values: 1x125}
      - {series: 'fabriq_build_info{job="well", instance="a", version="1"}', values: 1x125}
      - {series: 'fabriq_build_info{job="well", instance="b", version="1"}', values: 1x125}
    alert_rule_test:
      - alertname: FabriqMixedVersions
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: info, job: fabriq}
            exp_annotations: {summary: "The nodes of fabriq run 2 versions"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_disk_full{instance="a"}', values: 1x5}
      - {series: 'fabriq_disk_full{instance="b"}', values: 0x5}
    alert_rule_test:
      - alertname: FabriqDiskFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a is down to its disk reserve, and pushes are refused"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_disk_free_bytes{instance="a"}', values: 1200000000x15}
      - {series: 'fabriq_disk_full{instance="a"}', values: 0x15}
      - {series: 'fabriq_disk_free_bytes{instance="full"}', values: 1000000000x15}
      - {series: 'fabriq_disk_full{instance="full"}', values: 1x15}
      - {series: 'fabriq_disk_free_bytes{instance="roomy"}', values: 3000000000x15}
      - {series: 'fabriq_disk_full{instance="roomy"}', values: 0x15}
    alert_rule_test:
      - alertname: FabriqDiskLow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is near its disk reserve, where it takes no more copies"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_disk_free_bytes{instance="a"}', values: 20000000000-100000000x40}
      - {series: 'fabriq_disk_free_bytes{instance="b"}', values: 20000000000-1000000x40}
    alert_rule_test:
      - alertname: FabriqDiskFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a will reach its disk reserve within four hours"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_nodes_with_stalled_disk{job="fabriq", instance="a"}', values: 1x5}
      - {series: 'fabriq_nodes_with_stalled_disk{job="fabriq", instance="b"}', values: 1x5}
      - {series: 'fabriq_nodes_with_stalled_disk{job="well"}', values: 0x5}
      - {series: 'fabriq_nodes_with_stalled_disk{job="hiccup"}', values: 0 0 1 0}
    alert_rule_test:
      - alertname: FabriqDiskStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq}
            exp_annotations: {summary: "A node of fabriq has a disk that does not finish its reads or writes"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_disk_sync_seconds_bucket{instance="a", le="0.1"}', values: 0+90x20}
      - {series: 'fabriq_disk_sync_seconds_bucket{instance="a", le="1"}', values: 0+100x20}
      - {series: 'fabriq_disk_sync_seconds_bucket{instance="a", le="+Inf"}', values: 0+100x20}
      - {series: 'fabriq_disk_sync_seconds_bucket{instance="b", le="0.1"}', values: 0+100x20}
      - {series: 'fabriq_disk_sync_seconds_bucket{instance="b", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: FabriqDiskSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The disk of a is slow to sync"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_queue_oldest_age_seconds{job="fabriq", instance="a", queue="orders"}', values: 1000+60x10}
      - {series: 'fabriq_queue_oldest_age_seconds{job="fabriq", instance="b", queue="orders"}', values: 0x10}
      - {series: 'fabriq_queue_oldest_age_seconds{job="fabriq", instance="a", queue="orders-DLQ"}', values: 1000+60x10}
      - {series: 'fabriq_queue_oldest_age_seconds{job="fabriq", instance="a", queue="mail"}', values: 800x10}
    alert_rule_test:
      - alertname: FabriqBacklogOld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq, queue: orders}
            exp_annotations: {summary: "A message has waited over 15 minutes in orders"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_queue_events_total{job="fabriq", queue="orders", event="dead_lettered"}', values: 0x15 1x5}
      - {series: 'fabriq_queue_events_total{job="fabriq", queue="mail", event="dead_lettered"}', values: 7x20}
      - {series: 'fabriq_queue_events_total{job="fabriq", queue="mail", event="acked"}', values: 0+9x20}
    alert_rule_test:
      - alertname: FabriqDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq, queue: orders}
            exp_annotations: {summary: "Messages of orders went to its dead-letter queue"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_queue_events_total{job="fabriq", queue="orders", event="expired"}', values: 0x15 1x5}
      - {series: 'fabriq_queue_events_total{job="fabriq", queue="mail", event="expired"}', values: 7x20}
      - {series: 'fabriq_queue_events_total{job="fabriq", queue="mail", event="acked"}', values: 0+9x20}
    alert_rule_test:
      - alertname: FabriqMessagesExpired
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, job: fabriq, queue: orders}
            exp_annotations: {summary: "Messages of orders expired unfinished"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_topic_unmatched_total{job="fabriq", topic="events"}', values: 0x15 1x5}
      - {series: 'fabriq_topic_unmatched_total{job="fabriq", topic="news"}', values: 7x20}
    alert_rule_test:
      - alertname: FabriqMessagesUnmatched
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, job: fabriq, topic: events}
            exp_annotations: {summary: "Messages of events passed no subscription's filter"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_group_lag{job="fabriq", instance="a", group="billing", topic="rides"}', values: 20000x9 stale}
      - {series: 'fabriq_group_lag{job="fabriq", instance="b", group="billing", topic="rides"}', values: _x10 30000x10}
      - {series: 'fabriq_group_lag{job="fabriq", instance="a", group="busy", topic="rides"}', values: 10000x20}
      - {series: 'fabriq_group_lag{job="fabriq", instance="a", group="burst", topic="rides"}', values: 0x9 50000x10}
    alert_rule_test:
      - alertname: FabriqGroupBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq, group: billing, topic: rides}
            exp_annotations: {summary: "Group billing is 30000 records behind in rides"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_group_overtaken{job="fabriq", group="billing", topic="rides"}', values: 0 7x5}
      - {series: 'fabriq_group_overtaken{job="fabriq", group="late-commit", topic="rides"}', values: 0 0 0 7 0}
      - {series: 'fabriq_group_overtaken{job="fabriq", group="audit", topic="rides"}', values: 0x5}
    alert_rule_test:
      - alertname: FabriqGroupOvertaken
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: fabriq, group: billing, topic: rides}
            exp_annotations: {summary: "rides dropped 7 records before group billing had them"}

  - interval: 1m
    input_series:
      - {series: 'geo_bridge_cluster_up{instance="a"}', values: 0x5}
      - {series: 'geo_bridge_cluster_up{instance="b"}', values: 1x5}
    alert_rule_test:
      - alertname: GeoBridgeCutOff
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a cannot reach its cluster"}

  - interval: 1m
    input_series:
      - {series: 'fabriq_queue_oldest_age_seconds{job="fabriq", queue="buses.changes"}', values: 90x10}
      - {series: 'fabriq_queue_oldest_age_seconds{job="fabriq", queue="trams.changes"}', values: 1x10}
      - {series: 'fabriq_queue_oldest_age_seconds{job="fabriq", queue="exchanges"}', values: 90x10}
    alert_rule_test:
      - alertname: GeoBridgeBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: fabriq, queue: buses.changes}
            exp_annotations: {summary: "Changes wait over a minute in buses.changes"}

  - interval: 1m
    input_series:
      - {series: 'geo_bridge_follow_scans_total{instance="a", result="failed"}', values: 0+1x20}
      - {series: 'geo_bridge_follow_scans_total{instance="a", result="complete"}', values: 5x20}
      - {series: 'geo_bridge_follow_scans_total{instance="b", result="failed"}', values: 0+1x20}
      - {series: 'geo_bridge_follow_scans_total{instance="b", result="complete"}', values: 0+1x20}
    alert_rule_test:
      - alertname: GeoBridgeScansFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, result: failed}
            exp_annotations: {summary: "a completes no scan of Cassandra"}

  - interval: 1m
    input_series:
      - {series: 'geo_bridge_follow_bad_rows_total{instance="a"}', values: 0+1x20}
      - {series: 'geo_bridge_follow_bad_rows_total{instance="b"}', values: 3x20}
    alert_rule_test:
      - alertname: GeoBridgeBadRows
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations: {summary: "a finds rows that it cannot mirror"}
