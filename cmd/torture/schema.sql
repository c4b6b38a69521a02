CREATE TABLE events (
    id   bigserial PRIMARY KEY,
    -- The writer's own number for the transaction. After a restore or a rewind of
    -- the sequence, it tells an event from the one that had its id before.
    txn  bigint NOT NULL,
    item integer NOT NULL DEFAULT floor(random() * 20),
    -- Lets a writer spend an id on a conflict.
    once bigint UNIQUE
);

-- The table can move here and keep its short name.
CREATE SCHEMA elsewhere;
ALTER DATABASE postgres SET search_path = public, elsewhere;

-- With events, every row that ever committed.
CREATE TABLE removed (id bigint NOT NULL, txn bigint NOT NULL, at timestamptz NOT NULL);
CREATE INDEX ON removed (at);

CREATE FUNCTION keep_removed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        INSERT INTO public.removed SELECT id, txn, clock_timestamp() FROM events;
    ELSE
        INSERT INTO public.removed SELECT id, txn, clock_timestamp() FROM gone;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER keep_deleted AFTER DELETE ON events
REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION keep_removed();
CREATE TRIGGER keep_truncated BEFORE TRUNCATE ON events FOR EACH STATEMENT EXECUTE FUNCTION keep_removed();

CREATE FUNCTION emit(txn bigint) RETURNS void LANGUAGE sql AS 'INSERT INTO events (txn) VALUES (txn)';

CREATE TABLE orders (txn bigint NOT NULL);
CREATE FUNCTION emit_for_order() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM emit(NEW.txn);
    RETURN NULL;
END
$$;
CREATE TRIGGER emit_for_order AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION emit_for_order();

-- Spare feeds. A sidecar with several feeds finds out in another way which have moved.
CREATE SCHEMA tenant_1;
CREATE SCHEMA tenant_2;
CREATE TABLE spare (id bigserial PRIMARY KEY);
CREATE TABLE tenant_1.events (id bigserial PRIMARY KEY);
CREATE TABLE tenant_2.events (id bigserial PRIMARY KEY);

-- The feed of the JetStream sink. Nothing is deleted from it, so the stream must equal it.
CREATE TABLE outbox (id bigserial PRIMARY KEY, txn bigint NOT NULL);

-- Tracked tables. Every transaction keeps a team's total equal to the sum of its members' points.
CREATE TABLE teams (team integer PRIMARY KEY, total bigint NOT NULL);
CREATE TABLE members (id bigint PRIMARY KEY, team integer NOT NULL REFERENCES teams ON DELETE CASCADE, points bigint NOT NULL);
CREATE TABLE receipts (txn bigint PRIMARY KEY) PARTITION BY HASH (txn);
CREATE TABLE even_receipts PARTITION OF receipts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd_receipts PARTITION OF receipts FOR VALUES WITH (MODULUS 2, REMAINDER 1);

CREATE FUNCTION keep_total() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE teams SET total = total - OLD.points WHERE team = OLD.team;
    UPDATE teams SET total = total + NEW.points WHERE team = NEW.team;
    RETURN NULL;
END
$$;
CREATE TRIGGER keep_total AFTER INSERT OR UPDATE OR DELETE ON members FOR EACH ROW EXECUTE FUNCTION keep_total();
