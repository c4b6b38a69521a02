# Settings for gapless serve, check, track, setup and prune:
#
#     gapless serve --config config.yaml
#
# Keys are named as the flags are. Flags beat GAPLESS_* variables, which beat
# this file. Durations need a unit: 100ms, 5s, 1m. A key that is commented out
# shows its default, or an example if it has none.

# PostgreSQL, as a libpq URL or key/value string. Its address and TLS settings
# serve the relay. Its user and database serve only the sidecar's own reads:
# applications log in as themselves. Keep the password in ~/.pgpass or PGPASSWORD.
upstream: postgres://postgres@127.0.0.1:5432/postgres

# Where the sidecar's own reads go when the upstream is a pooler.
# direct: postgres://gapless_reader@db.internal:5432/shop

# A command that prints the password for the sidecar's own connections, such as
# an IAM token.
# password_command: cat /run/secrets/postgres

# The most connections that the sidecar opens for itself, whatever its feeds.
# db_connections: 6

# The event tables, written as in SQL. A name that needs double quotes needs
# single ones around them: '"Events"'.
feeds:
  - table: events
  # - table: stock_events
  #   name: stock                    # in URLs; default: the table
  #   id: id                         # default: the primary key or serial column
  #   sequence: stock_ids            # default: the one that the id owns or defaults to
  #   key: item                      # what pack=true groups by
  #   scope: tenant_id               # what scope= filters by
  #   time: created_at               # what retain and prune --older-than read
  #   fingerprint: [id, created_at]  # columns that never change; default: all
  #   snapshot: [stock]              # what /snapshot streams; default: the table
  #   retain: 12h                    # or off; default: retain, below
  #   time_zone: UTC                 # default: time_zone, below
  # - table: tenant_*.events         # a feed for each table that matches, now or later
  # - table: gapless.changes         # what gapless track makes

# Prune every feed's events once they are this old. If this is not set, only change
# tables are pruned, after 24h. The zone is needed only if the time column is a
# timestamp without one.
# retain: 7d
# time_zone: UTC

# Deliver feeds to Redis, NATS JetStream or webhooks. Of the sidecars that list a
# sink, one runs it. Its feed needs gapless track or gapless setup.
# sinks:
#   - name: cache
#     feed: gapless.changes
#     redis:
#       url: redis://127.0.0.1:6379
#       mode: mirror                 # or invalidate
#       key: "{table}:{key}"
#   - name: bus
#     feed: events
#     from: oldest                   # or now; only for the first run
#     nats: {url: "nats://127.0.0.1:4222", stream: EVENTS, subject: events.rows}
#   - name: hook
#     feed: events
#     webhook: {url: "https://example.org/hook", secret_file: /etc/gapless/hook.secret}

# Instead of feeds: open no connection to the database, and serve the feeds of
# these full sidecars. They are shown the token in the file, or the token itself.
# follow: [http://gapless-1:8432, http://gapless-2:8432]
# follow_token_file: /etc/gapless/follow.token
# follow_token: 'a long random string'

# Where applications connect: host:port, a Unix socket's path, or off.
listen: 127.0.0.1:6432

# Where subscribers, Prometheus and browsers connect. Beyond loopback it needs a
# token, or insecure_http.
http: 127.0.0.1:8432

# How often to look for writers that bypass the proxy.
poll: 100ms

# Hold each commit's reply until these subscribers have it: off, all, or a,b.
wait: "off"
wait_timeout: 5s

# Keep applications' own polls of a feed's table (WHERE id > last) from passing an
# id that may still commit. A connection can set gapless.guard instead.
guard: "off"

# How long a silent subscriber is still waited for.
lease: 10s

# The bearer token that can do everything: the file that holds it, or the token
# itself.
# token_file: /etc/gapless/token
# token: 'a long random string'
# insecure_http: false

# Tokens that can do only some things: read, wait, monitor or admin.
# tokens:
#   - name: cache
#     file: /etc/gapless/cache.token
#     can: [read, wait]
#     feeds: [events, tenant_*.events]  # default: all
#     scopes: [42]                      # default: all
#   - name: dashboard
#     file: /etc/gapless/dashboard.token
#     can: [monitor]

# Web pages that may call the HTTP API from a browser.
# allow_origins: [https://app.example.com]

# TLS for applications, and for the HTTP port. SIGHUP rereads the files.
# tls_cert: /etc/gapless/server.crt
# tls_key: /etc/gapless/server.key
# tls_required: false
# http_tls_cert: /etc/gapless/server.crt
# http_tls_key: /etc/gapless/server.key

# max_connections: 10000
# login_timeout: 1m

# How long open transactions get to finish after SIGTERM.
# drain_timeout: 25s

# text or json; debug, info, warn or error.
# log_format: text
# log_level: info
