groups:
  - name: ringway
    rules:
      - alert: RingwayKeysUnserved
        # Assumes that every node is scraped.
        expr: sum by (job) (ringway_served_share) < 0.999
        for: 1m
        annotations:
          summary: Part of the ring has no owner.
      - alert: RingwayNodeNotReady
        expr: ringway_ready == 0
        for: 1m
        annotations:
          summary: The node serves no keys. /readyz and `ringway doctor` say why.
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
