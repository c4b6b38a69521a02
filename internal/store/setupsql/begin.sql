BEGIN ISOLATION LEVEL READ COMMITTED;
DO $$
BEGIN
    -- The last block puts these back, for a migration tool that goes on in the same transaction.
    PERFORM pg_catalog.set_config('gapless.own_settings', pg_catalog.json_object_agg(name, pg_catalog.current_setting(name))::pg_catalog.text, true)
    FROM (VALUES ('client_encoding'), ('client_min_messages'), ('search_path'), ('lock_timeout')) changed (name);
END
$$;
SET LOCAL client_encoding = 'UTF8';
SET LOCAL client_min_messages = warning;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL lock_timeout = '1min';

DO $$
BEGIN
    -- One setup at a time. The key is "gapless" in ASCII, then 1.
    PERFORM pg_advisory_xact_lock(x'6761706c65737301'::bigint);
    IF to_regclass('gapless.version') IS NOT NULL THEN
        IF (SELECT max(version) FROM gapless.version) > 1 THEN
            RAISE 'the gapless schema has version %, and this release knows only version 1; use a newer gapless',
                (SELECT max(version) FROM gapless.version);
        ELSIF NOT EXISTS (SELECT FROM gapless.version) THEN
            RAISE USING ERRCODE = 'GL002', MESSAGE = 'the schema gapless has lost its rows, as in a copy of the schema alone',
                HINT = 'run DROP SCHEMA gapless CASCADE, and then each gapless track and gapless setup again, with its flags';
        END IF;
    END IF;
END
$$;
