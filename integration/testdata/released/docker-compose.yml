# The database service of the release's compose file.
services:
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: stock
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-stock}
    volumes: ["data:/var/lib/postgresql/data"]
    ports: ["127.0.0.1:${POSTGRES_PORT:-5440}:5432"]
    healthcheck:
      interval: 2s
      timeout: 5s
      retries: 5
      start_period: 1m
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stock]
    stop_signal: SIGINT
    restart: unless-stopped

volumes:
  data:
