# Example Prometheus alert rules. Scrape each sidecar under the job name
# "gapless", and set the thresholds to what is normal for your application.
groups:
  - name: gapless
    rules:
      - alert: GaplessDown
        expr: up{job="gapless"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Sidecar {{ $labels.instance }} cannot be scraped"
          description: Applications that connect through it may be cut off from the database.

      - alert: GaplessFeedNotLive
        expr: gapless_feed_state{state="live"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Feed {{ $labels.feed }} is not live on {{ $labels.instance }}"
          description: Subscribers get no new events and keep their cursors. `gapless status` gives the reason.

      - alert: GaplessIdReused
        expr: increase(gapless_reused_ids_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A row of {{ $labels.feed }} committed at an id that was proven dead"
          description: Subscribers may have missed it. Make every writer take a new id from the sequence in the transaction that inserts it.

      - alert: GaplessCursorAhead
        expr: increase(gapless_cursors_ahead_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A subscriber of {{ $labels.feed }} is ahead of the database"
          description: The database was restored, or the sidecar points at another copy. Find out which before reloading.

      - alert: GaplessIdOpenTooLong
        expr: gapless_oldest_open_age_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "An id of {{ $labels.feed }} has been open for {{ $value | humanizeDuration }}"
          description: Other events still flow, but order=id and pruning wait. `gapless status` names the holder.

      - alert: GaplessManyOpenRanges
        expr: gapless_open_ranges > 10000
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Feed {{ $labels.feed }} has {{ $value }} open ranges, and pauses past 20000"
          description: End the transaction that `gapless status` names.

      - alert: GaplessReloads
        expr: increase(gapless_reloads_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Subscribers of {{ $labels.feed }} were told to reload: {{ $labels.reason }}"
          description: For "pruned", keep events for longer than a subscriber stays away. "generation" follows a restore, a lossy failover or a new table.

      - alert: GaplessSubscriberBehind
        expr: gapless_subscriber_lag_seconds > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A subscriber of {{ $labels.feed }} has been behind for {{ $value | humanizeDuration }}"
          description: "`gapless status` names it."

      - alert: GaplessSlowDelivery
        expr: histogram_quantile(0.99, rate(gapless_delivery_lag_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.feed }} take over a second to reach subscribers"
          description: The database answers slowly, or subscribers are slow to ask for their next batch.

      - alert: GaplessWaitsFail
        expr: increase(gapless_waits_total{outcome=~"timeout|cannot_complete|unavailable"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Waits on {{ $labels.instance }} end in {{ $labels.outcome }}"
          description: Writes commit, but a cache may serve an older value afterwards. The writer's warning or error names who is missing.

      - alert: GaplessWaitsHeld
        expr: gapless_leases_known == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No wait can pass on {{ $labels.instance }}"
          description: It cannot hear the other sidecars, the NOTIFY queue is full, or one of them speaks another protocol. The log says which.

      - alert: GaplessPollerHeldBack
        expr: gapless_guard_held_back_seconds > 60
        labels: {severity: warning}
        annotations:
          summary: "Guarded pollers of {{ $labels.feed }} have waited at one id for {{ $value | humanizeDuration }}"
          description: They get no later event until its transaction ends. `gapless status` names it.

      - alert: GaplessPollsFail
        expr: increase(gapless_guard_failed_polls_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Guarded polls on {{ $labels.instance }} keep failing"
          description: Their feed gives no frontier. The pollers' error and `gapless status` give the reason.

      - alert: GaplessPollUnguarded
        expr: increase(gapless_guard_unguarded_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A poll of {{ $labels.feed }} cannot be guarded: {{ $labels.reason }}"
          description: It can miss events. `gapless status` shows the statement, and what to change.

      - alert: GaplessRetainStopped
        expr: max by (feed) (gapless_retain_stopped) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Feed {{ $labels.feed }} is not being pruned, so its table grows"
          description: The sidecar's log has the cause and the fix.

      - alert: GaplessConsumerAbandoned
        expr: min by (feed, consumer) (gapless_consumer_idle_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: "Nobody runs consumer {{ $labels.consumer }}, so feed {{ $labels.feed }} is not pruned"
          description: Start it again, or forget it with `gapless consumers drop`.

      - alert: GaplessConsumerFailing
        expr: max by (feed, consumer) (gapless_consumer_failing) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Consumer or sink {{ $labels.consumer }} of feed {{ $labels.feed }} is stuck"
          description: Nothing is lost, but the feed's table grows. `gapless consumers` gives the cause and the next step.

      - alert: GaplessFollowerAlone
        expr: gapless_follower_sidecars{state="ready"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Follower {{ $labels.instance }} has no full sidecar that is ready"
          description: Its caches may go stale and its waits may warn. `gapless status` gives the state of each sidecar.

      - alert: GaplessFollowerMisconfigured
        expr: gapless_follower_sidecars{state=~"mismatch|refused"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Follower {{ $labels.instance }} cannot use a sidecar in --follow: {{ $labels.state }}"
          description: That sidecar serves another database, or refuses the follower. `gapless status` gives the reason.

      - alert: GaplessRefusesConnections
        expr: increase(gapless_proxy_refused_total{reason=~"too_many_connections|upstream_unavailable"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The proxy on {{ $labels.instance }} refuses connections: {{ $labels.reason }}"
          description: Raise max_connections, or check that PostgreSQL is up and reachable.

      - alert: GaplessProxyFault
        expr: increase(gapless_proxy_faults_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A fault in the proxy on {{ $labels.instance }} ended a connection"
          description: This is a bug in Gapless. Please report it with the line from the log.
