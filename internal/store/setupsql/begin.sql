BEGIN ISOLATION LEVEL READ COMMITTED;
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
        END IF;
    END IF;
END
$$;
