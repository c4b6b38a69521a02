-- Tracking has a version of its own, so that a sidecar which knows only setup keeps working.
DO $$
BEGIN
    IF to_regclass('gapless.tracking') IS NOT NULL THEN
        IF (SELECT max(version) FROM gapless.tracking) > 1 THEN
            RAISE 'tracking has version %, and this release knows only version 1; use a newer gapless',
                (SELECT max(version) FROM gapless.tracking);
        END IF;
        RETURN;
    END IF;
    CREATE TABLE gapless.tracking (version integer PRIMARY KEY);
    INSERT INTO gapless.tracking VALUES (1);

    CREATE TABLE gapless.tracked (
        -- It is in the names of the table's triggers and their functions.
        number  integer PRIMARY KEY,
        feed    regclass NOT NULL,
        -- What events call the table.
        label   text NOT NULL,
        rel     regclass NOT NULL,
        -- The table's full name when it was tracked. Another table may take it.
        place   text NOT NULL,
        -- {"oid": 16400, "scope": {"name": "tenant_id", "number": 2}, "excluded": [{"name": "secret", "number": 5}]}
        -- A number follows its column through a rename. It counts only while the table has
        -- that OID, since a restore from a dump renumbers columns.
        choices jsonb NOT NULL,
        UNIQUE (feed, label),
        UNIQUE (feed, rel)
    );

    -- Each partition that has had rows, with its file at the time. No trigger fires when
    -- one is dropped, detached or truncated, but it then no longer matches its entry.
    CREATE TABLE gapless.partitions (number integer NOT NULL, part oid NOT NULL, file oid NOT NULL);
    CREATE INDEX partitions_by_table ON gapless.partitions (number, part);
    -- Without this, a publication FOR ALL TABLES would make a DELETE fail.
    ALTER TABLE gapless.partitions REPLICA IDENTITY FULL;

    -- The rights on tracked tables that --reader gave, and --remove takes back.
    CREATE TABLE gapless.granted (rel regclass, reader regrole, PRIMARY KEY (rel, reader));

    CREATE TYPE gapless.layout AS (
        -- The primary key's columns, and the operator that compares each.
        keys    text[],
        equals  text[],
        scope   text,
        -- The columns that events show, and the others. Both are null if none is excluded.
        shown   text[],
        hidden  text[],
        -- Why the table cannot be tracked as it is, and what to do; null if it can.
        problem text,
        fix     text
    );

    -- Taking an event's id changes the application's lastval(). This sequence gives it back.
    EXECUTE format('CREATE %s SEQUENCE gapless.lastval_echo MINVALUE -9223372036854775808 CYCLE',
        CASE WHEN current_setting('server_version_num')::integer >= 150000 THEN 'UNLOGGED' END);
END
$$;
