# Assumes one job for each cluster, in which every node is scraped.
groups:
  - name: ringway
    rules:
      - alert: RingwayClusterDown
        # A dead cluster has no series, and its targets may be gone too, so the job is remembered:
        # for a day, and after that for as long as it has targets.
        expr: |
          (
            group by (job) (last_over_time(ringway_info[1d]))
            or group by (job) (ALERTS{alertname="RingwayClusterDown"} and on (job) up)
          )
          unless on (job) ringway_info
        for: 1m
        annotations:
          summary: No node of the cluster answers.
      - alert: RingwayNotScraped
        expr: absent(ringway_info) unless on () ALERTS{alertname="RingwayClusterDown"}
        for: 5m
        annotations:
          summary: No node of any cluster answers. They are down, or --admin is on loopback.
      - alert: RingwayNodeDown
        expr: up == 0 and on (job) ringway_info
        for: 5m
        annotations:
          summary: The node does not answer.
      - alert: RingwayKeysUnserved
        expr: sum by (job) (ringway_served_share) < 0.999
        for: 1m
        annotations:
          summary: Part of the ring has no owner.
      - alert: RingwayNodeNotReady
        expr: ringway_ready == 0
        for: 1m
        annotations:
          summary: The node is not ready. /readyz and `ringway doctor` say why.
      - alert: RingwayNoSpareArbiter
        expr: ringway_failures_tolerated == 0 and ringway_arbiters > 0
        for: 5m
        annotations:
          summary: The crash of one arbiter would stop the whole cluster.
      - alert: RingwayDropping
        expr: rate(ringway_dropped_total[5m]) > 1
        for: 5m
        annotations:
          summary: "Messages are being dropped: {{ $labels.reason }}."
      - alert: RingwayRivalCluster
        expr: max_over_time(ringway_rival_clusters[1m]) > 0
        annotations:
          summary: Another cluster has this one's name and key, so a key may have two owners.
      - alert: RingwayNodeSick
        # A node that keeps returning and falling sick again counts too.
        expr: max_over_time(ringway_sick[2m]) == 1
        for: 3m
        annotations:
          summary: The node cannot do its keys' work. `ringway doctor` says why.
      - alert: RingwayNodeOwnsNothing
        expr: ringway_expects_keys == 1 and ringway_served_share == 0
        for: 2m
        annotations:
          summary: The node should own keys and owns none. `ringway status` says why.
      - alert: RingwayNoApplication
        # A node cannot know whether an application is meant to come, so its target must say so.
        expr: |
          ringway_expects_keys{role!="router"} == 0
          unless ringway_drained == 1
          unless ringway_weight == 0
        for: 5m
        annotations:
          summary: No application has attached. If none should, label the target role="router".
      - alert: RingwayShedding
        expr: rate(ringway_dropped_total{reason="overloaded"}[1m]) > 1
        for: 2m
        annotations:
          summary: The node refuses messages that its handler has no time for. `ringway top` names the hottest keys.
      - alert: RingwaySlowHandler
        expr: histogram_quantile(0.99, rate(ringway_handler_seconds_bucket[5m])) > 1
        for: 10m
        annotations:
          summary: One call in a hundred takes over a second.
      - alert: RingwayQueueing
        expr: histogram_quantile(0.99, rate(ringway_queue_wait_seconds_bucket[5m])) > 0.1
        for: 10m
        annotations:
          summary: One message in a hundred waits over 100 ms for its handler. See `ringway top`.
      - alert: RingwaySlowHandOver
        expr: histogram_quantile(0.9, rate(ringway_hand_over_seconds_bucket[15m])) > 10
        annotations:
          summary: State takes over 10 s to follow its keys. Check that a stopping node is given time for that.
