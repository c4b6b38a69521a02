# The lease is short, since some tests wait for it to run out.
lease: 2s
wait_timeout: 30s
feeds:
  - gapless.changes
  - {table: events, key: item, snapshot: [events]}
