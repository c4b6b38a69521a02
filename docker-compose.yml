# Three servers, each with a sidecar and a cache of its own, on one PostgreSQL.
# The third sidecar is a follower: it opens no database connection of its own.
# Three more, in Go, Python and TypeScript, only mirror their table, after one
# gapless track, and the sidecars keep it in Redis too.
#
#   docker compose up
#   curl -d '{"change": 5}' 127.0.0.1:8081/stock/tea    # write on one
#   curl 127.0.0.1:8082/stock/tea                       # read from another's cache
#   curl 127.0.0.1:8084/stock                           # or from the mirror in Go
#   curl 127.0.0.1:8085/stock                           # in Python
#   curl 127.0.0.1:8086/stock                           # in TypeScript
#   docker compose exec redis redis-cli get stock:tea   # or from Redis
#
# The default password and token are for trying it out; only loopback can reach it.

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-often: &often
  interval: 2s
  timeout: 5s
  retries: 5
  start_period: 1m

x-sidecar: &sidecar
  <<: *locked-down
  build:
    context: .
    target: gapless
    args: &build-args
      GO_IMAGE: ${GO_IMAGE:-golang:1.26}
  command: [serve, --config=/etc/gapless.yaml, --listen=0.0.0.0:6432, --http=0.0.0.0:8432, --wait=all]
  environment:
    GAPLESS_UPSTREAM: postgres://stock@postgres/stock?sslmode=disable
    PGPASSWORD: &password ${POSTGRES_PASSWORD:-stock}
    GAPLESS_TOKEN: &token ${GAPLESS_TOKEN:-stock}
  volumes: ["./examples/stockmirror/gapless.yaml:/etc/gapless.yaml:ro"]
  healthcheck:
    <<: *often
    test: [CMD, gapless, status]
  # Longer than the default drain_timeout.
  stop_grace_period: 30s
  depends_on:
    postgres: {condition: service_healthy}

x-board: &board
  <<: *locked-down
  build:
    context: .
    target: stockboard
    args: *build-args
  healthcheck:
    <<: *often
    test: [CMD, stockboard, -check, "http://127.0.0.1:8080/healthz"]

x-board-environment: &board-environment
  PGPASSWORD: *password
  GAPLESS_TOKEN: *token
  STOCKBOARD_LISTEN: 0.0.0.0:8080

x-mirror: &mirror
  <<: *locked-down
  environment:
    GAPLESS_URL: http://sidecar-a:8432,http://sidecar-b:8432
    GAPLESS_TOKEN: *token
    STOCKMIRROR_LISTEN: 0.0.0.0:8080
  depends_on: [track, sidecar-a]

services:
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: stock
      POSTGRES_PASSWORD: *password
      # From 18 on, the image's default is another folder, and it then refuses this volume.
      PGDATA: /var/lib/postgresql/data
    volumes: ["data:/var/lib/postgresql/data"]
    ports: ["127.0.0.1:${POSTGRES_PORT:-5440}:5432"]
    healthcheck:
      <<: *often
      # Over TCP, which the image's first-start server does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stock]
    # A fast shutdown, which does not wait for the sidecars to disconnect.
    stop_signal: SIGINT
    restart: unless-stopped

  # It saves nothing: the sidecars fill it again. It has no password, and so no published port.
  redis:
    <<: *locked-down
    image: ${REDIS_IMAGE:-redis:8}
    user: "65532:65532"
    command: [redis-server, --save, "", --protected-mode, "no"]
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, ping]

  sidecar-a:
    <<: *sidecar
    ports:
      - 127.0.0.1:${PROXY_A_PORT:-6432}:6432
      - 127.0.0.1:${HTTP_A_PORT:-8432}:8432

  sidecar-b:
    <<: *sidecar
    ports:
      - 127.0.0.1:${PROXY_B_PORT:-6433}:6432
      - 127.0.0.1:${HTTP_B_PORT:-8433}:8432

  follower:
    <<: *sidecar
    command: [serve, --listen=0.0.0.0:6432, --http=0.0.0.0:8432, --wait=all]
    environment:
      # Only to relay to. The board logs in as itself, so the follower needs no password.
      GAPLESS_UPSTREAM: postgres://stock@postgres/stock?sslmode=disable
      GAPLESS_FOLLOW: http://sidecar-a:8432,http://sidecar-b:8432
      GAPLESS_FOLLOW_TOKEN: *token
      GAPLESS_TOKEN: *token
    volumes: []
    ports:
      - 127.0.0.1:${PROXY_C_PORT:-6434}:6432
      - 127.0.0.1:${HTTP_C_PORT:-8434}:8432

  # A board writes through its own sidecar only. Its cache follows that one too,
  # and moves to the other if it fails.
  board-a:
    <<: *board
    environment:
      <<: *board-environment
      STOCKBOARD_NAME: a
      DATABASE_URL: postgres://stock@sidecar-a:6432/stock?sslmode=disable&connect_timeout=5
      GAPLESS_URL: http://sidecar-a:8432,http://sidecar-b:8432
    ports: ["127.0.0.1:${BOARD_A_PORT:-8081}:8080"]
    depends_on: [sidecar-a]

  board-b:
    <<: *board
    environment:
      <<: *board-environment
      STOCKBOARD_NAME: b
      DATABASE_URL: postgres://stock@sidecar-b:6432/stock?sslmode=disable&connect_timeout=5
      GAPLESS_URL: http://sidecar-b:8432,http://sidecar-a:8432
    ports: ["127.0.0.1:${BOARD_B_PORT:-8082}:8080"]
    depends_on: [sidecar-b]

  # This one knows only the follower, which moves between the full sidecars for it.
  board-c:
    <<: *board
    environment:
      <<: *board-environment
      STOCKBOARD_NAME: c
      DATABASE_URL: postgres://stock@follower:6432/stock?sslmode=disable&connect_timeout=5
      GAPLESS_URL: http://follower:8432
    ports: ["127.0.0.1:${BOARD_C_PORT:-8083}:8080"]
    depends_on: [follower]

  # It runs once. Until a board has made the table, it fails and is started again.
  track:
    <<: *sidecar
    command: [track, stock]
    volumes: []
    healthcheck: {disable: true}
    restart: on-failure

  mirror:
    <<: *mirror
    build:
      context: .
      target: stockmirror
      args: *build-args
    ports: ["127.0.0.1:${MIRROR_PORT:-8084}:8080"]

  mirror-python:
    <<: *mirror
    build:
      context: .
      dockerfile: examples/python/Dockerfile
      args:
        PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.13-slim}
    ports: ["127.0.0.1:${MIRROR_PYTHON_PORT:-8085}:8080"]

  mirror-typescript:
    <<: *mirror
    build:
      context: .
      dockerfile: examples/typescript/Dockerfile
      args:
        NODE_IMAGE: ${NODE_IMAGE:-node:24-slim}
    ports: ["127.0.0.1:${MIRROR_TYPESCRIPT_PORT:-8086}:8080"]

volumes:
  data:
