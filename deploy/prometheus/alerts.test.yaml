# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster, beside another job that is down
    interval: 1m
    input_series:
      - { series: 'up{job="a", instance="1"}', values: 1x20 }
      - { series: 'up{job="other", instance="9"}', values: 0x20 }
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_ready{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_served_share{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_arbiters{job="a", instance="1"}', values: 3x20 }
      - { series: 'ringway_failures_tolerated{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_dropped_total{job="a", instance="1"}', values: 0+1x20 }
      - { series: 'ringway_rival_clusters{job="a", instance="1"}', values: 0x20 }
      - { series: 'ringway_sick{job="a", instance="1"}', values: 0x20 }
      - { series: 'ringway_expects_keys{job="a", instance="1"}', values: 1x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 15m, exp_samples: [] }

  - name: every node of one cluster is down for days, and comes back
    interval: 1m
    input_series:
      - { series: 'up{job="a", instance="1"}', values: 1x4 0x1499 1x9 }
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x4 stale _x1499 1x9 }
      - { series: 'ringway_info{job="b", instance="2"}', values: 1x1515 }
    promql_expr_test:
      - expr: &firing group by (alertname, job, instance) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: &down
          - { labels: '{alertname="RingwayClusterDown", job="a"}', value: 1 }
      - { expr: *firing, eval_time: 1500m, exp_samples: *down }
      - { expr: *firing, eval_time: 1507m, exp_samples: [] }

  - name: the only cluster's pods are gone, and their targets with them
    interval: 1m
    input_series:
      - { series: 'up{job="a", instance="1"}', values: 1x4 stale }
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x4 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 15m, exp_samples: *down }
      - expr: *firing
        eval_time: 1500m
        exp_samples: &nothing
          - { labels: '{alertname="RingwayNotScraped"}', value: 1 }

  - name: no node has ever answered
    interval: 1m
    input_series:
      - { series: 'up{job="a", instance="1"}', values: 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 6m, exp_samples: *nothing }

  - name: one node is down, and another only restarts
    interval: 1m
    input_series:
      - { series: 'up{job="a", instance="1"}', values: 1x10 }
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x10 }
      - { series: 'up{job="a", instance="2"}', values: 1 0x9 }
      - { series: 'up{job="a", instance="3"}', values: 1x6 0 0 1 1 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="RingwayNodeDown", job="a", instance="2"}', value: 1 }

  - name: a node without a quorum drops messages
    interval: 1m
    input_series:
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x10 }
      - { series: 'ringway_ready{job="a", instance="1"}', values: 0x10 }
      - { series: 'ringway_served_share{job="a", instance="1"}', values: 0x10 }
      - { series: 'ringway_arbiters{job="a", instance="1"}', values: 3x10 }
      - { series: 'ringway_failures_tolerated{job="a", instance="1"}', values: 0x10 }
      - { series: 'ringway_dropped_total{job="a", instance="1"}', values: 0+600x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - { labels: '{alertname="RingwayKeysUnserved", job="a"}', value: 1 }
          - { labels: '{alertname="RingwayNodeNotReady", job="a", instance="1"}', value: 1 }
          - { labels: '{alertname="RingwayNoSpareArbiter", job="a", instance="1"}', value: 1 }
          - { labels: '{alertname="RingwayDropping", job="a", instance="1"}', value: 1 }

  - name: a clash fires at once
    interval: 1m
    input_series:
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x5 }
      - { series: 'ringway_rival_clusters{job="a", instance="1"}', values: 0 0 1 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="RingwayRivalCluster", job="a", instance="1"}', value: 1 }

  - name: one node stays sick, one keeps falling sick, and one was sick for a moment
    interval: 30s
    input_series:
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x12 }
      - { series: 'ringway_sick{job="a", instance="1"}', values: 1x12 }
      - { series: 'ringway_sick{job="a", instance="2"}', values: 1 0 0 1 0 0 1 0 0 1 0 0 1 }
      - { series: 'ringway_sick{job="a", instance="3"}', values: 0 0 0 0 1 0x8 }
    promql_expr_test:
      - expr: group by (instance) (last_over_time(ALERTS{alertname="RingwayNodeSick", alertstate="firing"}[6m]))
        eval_time: 6m
        exp_samples:
          - { labels: '{instance="1"}', value: 1 }
          - { labels: '{instance="2"}', value: 1 }

  - name: an owner, a node whose application left, one whose never came, and a router
    interval: 1m
    input_series:
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x10 }
      - { series: 'ringway_expects_keys{job="a", instance="1"}', values: 0 0 1x8 }
      - { series: 'ringway_served_share{job="a", instance="1"}', values: 0 0 1x8 }
      - { series: 'ringway_expects_keys{job="a", instance="2"}', values: 1x10 }
      - { series: 'ringway_served_share{job="a", instance="2"}', values: 1 1 0x8 }
      - { series: 'ringway_expects_keys{job="a", instance="3"}', values: 0x10 }
      - { series: 'ringway_served_share{job="a", instance="3"}', values: 0x10 }
      - { series: 'ringway_expects_keys{job="a", instance="4", role="router"}', values: 0x10 }
      - { series: 'ringway_served_share{job="a", instance="4", role="router"}', values: 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="RingwayNodeOwnsNothing", job="a", instance="2"}', value: 1 }
          - { labels: '{alertname="RingwayNoApplication", job="a", instance="3"}', value: 1 }

  - name: a drained node and one of weight 0 own nothing, and one with no application
    interval: 1m
    input_series:
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_expects_keys{job="a", instance="1"}', values: 0x20 }
      - { series: 'ringway_drained{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_weight{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_expects_keys{job="a", instance="2"}', values: 0x20 }
      - { series: 'ringway_drained{job="a", instance="2"}', values: 0x20 }
      - { series: 'ringway_weight{job="a", instance="2"}', values: 0x20 }
      - { series: 'ringway_expects_keys{job="a", instance="3"}', values: 0x20 }
      - { series: 'ringway_drained{job="a", instance="3"}', values: 0x20 }
      - { series: 'ringway_weight{job="a", instance="3"}', values: 1x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="RingwayNoApplication", job="a", instance="3"}', value: 1 }

  - name: one node keeps shedding, and another did for a moment
    interval: 1m
    input_series:
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_dropped_total{job="a", instance="1", reason="overloaded"}', values: 0+600x20 }
      - { series: 'ringway_dropped_total{job="a", instance="2", reason="overloaded"}', values: 0 0 600x18 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="RingwayShedding", job="a", instance="1"}', value: 1 }

  - name: one call and one message in twenty are slow at one node, and one in a thousand at another
    interval: 1m
    input_series:
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_handler_seconds_bucket{job="a", instance="1", le="1.0"}', values: 0+950x20 }
      - { series: 'ringway_handler_seconds_bucket{job="a", instance="1", le="2.5"}', values: 0+1000x20 }
      - { series: 'ringway_handler_seconds_bucket{job="a", instance="1", le="+Inf"}', values: 0+1000x20 }
      - { series: 'ringway_handler_seconds_bucket{job="a", instance="2", le="1.0"}', values: 0+999x20 }
      - { series: 'ringway_handler_seconds_bucket{job="a", instance="2", le="2.5"}', values: 0+1000x20 }
      - { series: 'ringway_handler_seconds_bucket{job="a", instance="2", le="+Inf"}', values: 0+1000x20 }
      - { series: 'ringway_queue_wait_seconds_bucket{job="a", instance="1", le="0.1"}', values: 0+950x20 }
      - { series: 'ringway_queue_wait_seconds_bucket{job="a", instance="1", le="0.25"}', values: 0+1000x20 }
      - { series: 'ringway_queue_wait_seconds_bucket{job="a", instance="1", le="+Inf"}', values: 0+1000x20 }
      - { series: 'ringway_queue_wait_seconds_bucket{job="a", instance="2", le="0.1"}', values: 0+999x20 }
      - { series: 'ringway_queue_wait_seconds_bucket{job="a", instance="2", le="0.25"}', values: 0+1000x20 }
      - { series: 'ringway_queue_wait_seconds_bucket{job="a", instance="2", le="+Inf"}', values: 0+1000x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="RingwaySlowHandler", job="a", instance="1"}', value: 1 }
          - { labels: '{alertname="RingwayQueueing", job="a", instance="1"}', value: 1 }

  - name: a slow hand-over, a quick one, and none
    interval: 1m
    input_series:
      - { series: 'ringway_info{job="a", instance="1"}', values: 1x20 }
      - { series: 'ringway_hand_over_seconds_bucket{job="a", instance="1", le="10.0"}', values: 0x20 }
      - { series: 'ringway_hand_over_seconds_bucket{job="a", instance="1", le="60.0"}', values: 0 0 1x18 }
      - { series: 'ringway_hand_over_seconds_bucket{job="a", instance="1", le="+Inf"}', values: 0 0 1x18 }
      - { series: 'ringway_hand_over_seconds_bucket{job="a", instance="2", le="10.0"}', values: 0 0 1x18 }
      - { series: 'ringway_hand_over_seconds_bucket{job="a", instance="2", le="60.0"}', values: 0 0 1x18 }
      - { series: 'ringway_hand_over_seconds_bucket{job="a", instance="2", le="+Inf"}', values: 0 0 1x18 }
      - { series: 'ringway_hand_over_seconds_bucket{job="a", instance="3", le="10.0"}', values: 0x20 }
      - { series: 'ringway_hand_over_seconds_bucket{job="a", instance="3", le="60.0"}', values: 0x20 }
      - { series: 'ringway_hand_over_seconds_bucket{job="a", instance="3", le="+Inf"}', values: 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="RingwaySlowHandOver", job="a", instance="1"}', value: 1 }
