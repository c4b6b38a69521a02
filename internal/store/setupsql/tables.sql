DO $$
BEGIN
    IF to_regclass('gapless.version') IS NOT NULL THEN
        RETURN;
    END IF;
    -- IF NOT EXISTS would demand CREATE on the database even for a schema made in advance.
    IF to_regnamespace('gapless') IS NULL THEN
        CREATE SCHEMA gapless;
    END IF;

    CREATE TABLE gapless.version (version integer PRIMARY KEY);
    INSERT INTO gapless.version VALUES (1);

    CREATE TABLE gapless.feeds (
        feed        regclass PRIMARY KEY,
        generation  bigint NOT NULL DEFAULT 0,
        -- Either one finds the id column after the other has changed.
        id_column   name NOT NULL,
        id_sequence regclass
    );

    CREATE TABLE gapless.pruned (
        feed  regclass NOT NULL,
        lo    bigint NOT NULL,
        hi    bigint NOT NULL,
        -- True: this transaction deleted a row at every id from lo to hi.
        -- False: rows somewhere in that span were removed.
        exact boolean NOT NULL,
        xid   xid8 NOT NULL DEFAULT pg_current_xact_id()
    );
    CREATE INDEX pruned_by_id ON gapless.pruned (feed, hi);
    CREATE INDEX pruned_by_xid ON gapless.pruned (feed, xid);
    -- Without this, a publication FOR ALL TABLES would make a fold fail.
    ALTER TABLE gapless.pruned REPLICA IDENTITY FULL;

    -- Not a counter: it holds the last transaction to fold, where no snapshot hides it.
    CREATE SEQUENCE gapless.last_fold;
END
$$;
