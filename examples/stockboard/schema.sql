-- Servers that start together take turns: IF NOT EXISTS alone can collide.
SELECT pg_advisory_xact_lock(hashtext('stockboard schema'));
-- No cache can confirm this commit, since the feed does not exist before it.
SET LOCAL gapless.wait = 'off';

CREATE TABLE IF NOT EXISTS stock (
    item  text PRIMARY KEY,
    total bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS stock_events (
    id         bigserial PRIMARY KEY,
    item       text NOT NULL,
    change     bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
