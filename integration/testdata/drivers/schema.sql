CREATE TABLE events (id bigserial PRIMARY KEY, item text NOT NULL);

-- Blocks until the test has looked at the open transaction.
CREATE FUNCTION pause(step text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock_shared(hashtext(step));
$$;

CREATE FUNCTION expect_returned(returned bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    ASSERT (SELECT item = 'returning' FROM events WHERE id = returned), 'RETURNING gave a wrong id';
END
$$;

-- The slow subscriber adds a row just before it acknowledges a 'waited' event.
CREATE TABLE applied (id bigint);

CREATE FUNCTION expect_applied(wanted integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    ASSERT (SELECT count(*) FROM applied) = wanted, 'the commit did not wait for the subscriber';
END
$$;

-- A sequence, since the transaction that is cancelled rolls back.
CREATE SEQUENCE naps;

-- It sleeps for longer than the test waits, so only a cancel request ends it in time.
CREATE FUNCTION nap() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO events (item) VALUES ('cancelled');
    PERFORM nextval('naps');
    PERFORM pg_sleep(600);
END
$$;

CREATE FUNCTION await_nap() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WHILE NOT EXISTS (
        SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event = 'PgSleep' AND pid <> pg_backend_pid()
    ) LOOP
        PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
    END LOOP;
END
$$;
