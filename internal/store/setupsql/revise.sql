-- Sidecars refuse a version that they do not know, so an addition that they can
-- ignore raises the revision instead. A schema without that column has revision 1.
DO $$
DECLARE
    has constant integer := coalesce((SELECT to_jsonb(v) ->> 'revision' FROM gapless.version v), '1');
BEGIN
    IF has >= 2 THEN
        RETURN;
    END IF;
    ALTER TABLE gapless.version ADD revision integer NOT NULL DEFAULT 2;
    -- The life of the server in which a record was written, which a crash or a restore ends.
    ALTER TABLE gapless.pruned ADD life bigint;
    IF has_function_privilege((SELECT proowner FROM pg_proc WHERE oid = 'gapless.deleted'::regproc),
        'pg_stat_get_bgwriter_stat_reset_time()', 'EXECUTE')
    THEN
        -- PostgreSQL 14 reads its statistics from a file, which would slow every DELETE.
        ALTER TABLE gapless.pruned ALTER life SET DEFAULT CASE WHEN current_setting('server_version_num')::integer >= 150000 THEN
            hashtextextended(extract(epoch FROM coalesce(pg_stat_get_bgwriter_stat_reset_time(), pg_postmaster_start_time()))::text, 0) & 4294967295 END;
    END IF;
END
$$;
