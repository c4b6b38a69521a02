# For `promtool test rules`: all is well for 20 minutes, then everything goes wrong.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="gapless"}', values: 1x20 0x20}
      - {series: 'gapless_feed_state{feed="f",state="live"}', values: 1x20 0x20}
      - {series: 'gapless_feed_state{feed="f",state="paused"}', values: 0x20 1x20}
      - {series: 'gapless_reused_ids_total{feed="f"}', values: 0x20 1+1x20}
      - {series: 'gapless_cursors_ahead_total{feed="f"}', values: 0x20 1+1x20}
      - {series: 'gapless_oldest_open_age_seconds{feed="f"}', values: 2x20 60+60x20}
      - {series: 'gapless_open_ranges{feed="f"}', values: 40x20 15000x20}
      - {series: 'gapless_reloads_total{feed="f",reason="pruned"}', values: 3x20 4+1x20}
      - {series: 'gapless_subscriber_lag_seconds{feed="f"}', values: 1x20 60+60x20}
      - {series: 'gapless_delivery_lag_seconds_bucket{feed="f",le="0.004"}', values: 0+100x20 2000x20}
      - {series: 'gapless_delivery_lag_seconds_bucket{feed="f",le="4.096"}', values: 0+100x41}
      - {series: 'gapless_delivery_lag_seconds_bucket{feed="f",le="+Inf"}', values: 0+100x41}
      - {series: 'gapless_waits_total{outcome="confirmed"}', values: 0+100x41}
      - {series: 'gapless_waits_total{outcome="timeout"}', values: 0x20 1+1x20}
      - {series: 'gapless_proxy_refused_total{reason="bad_startup"}', values: 0+6x41}
      - {series: 'gapless_proxy_refused_total{reason="upstream_unavailable"}', values: 0x20 1+1x20}
      - {series: gapless_proxy_faults_total, values: 0x20 1+1x20}
      - {series: 'gapless_guard_held_back_seconds{feed="f"}', values: 2x20 90+60x20}
      - {series: gapless_guard_failed_polls_total, values: 0x20 1+1x20}
      - {series: 'gapless_guard_unguarded_total{feed="f",reason="join"}', values: 3x20 4+1x20}
      - {series: gapless_leases_known, values: 1x9 0 1x9 0x20}
      - {series: 'gapless_retain_stopped{feed="f",reason="refused"}', values: 0x20 1x20}
      - {series: 'gapless_follower_sidecars{state="ready"}', values: 2x20 0x20}
      - {series: 'gapless_follower_sidecars{state="mismatch"}', values: 0x20 2x20}
      - {series: 'gapless_consumer_idle_seconds{feed="f",consumer="c"}', values: 0x9 8 0x9 60+60x20}
      - {series: 'gapless_consumer_failing{feed="f",consumer="c"}', values: 0x9 1 0x9 1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: "{}", value: 21}]
