# The settings of the compose stack's sidecars.
feeds:
  # For the mirror. gapless track makes it.
  - gapless.changes
  # For the boards; see ../stockboard/gapless.yaml.
  - {table: stock_events, name: stock, key: item, time: created_at, snapshot: [stock]}
