# The settings of the compose stack's sidecars.
feeds:
  # For the mirror. gapless track makes it.
  - gapless.changes
  # For the boards; see ../stockboard/gapless.yaml.
  - {table: stock_events, name: stock, key: item, time: created_at, snapshot: [stock]}
sinks:
  # One of the two sidecars keeps each row of stock in Redis, under a key such as stock:tea.
  - {name: redis, feed: gapless.changes, redis: {url: "redis://redis:6379"}}
