# The sidecar's settings for the stock board: gapless serve --config gapless.yaml
feeds:
  - table: stock_events
    name: stock
    key: item
    time: created_at
    # Boards load the totals from here, so old events can be pruned.
    snapshot: [stock]
