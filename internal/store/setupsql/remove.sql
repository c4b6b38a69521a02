DO $$
DECLARE
    ours constant text := '^(find_id|fold|deleted|measure|truncated|new_generation|make_notifier|attach|inserted_[0-9a-f]{16})$';
    patience constant text := current_setting('lock_timeout');
    orphan record;
    drops text[] := ARRAY[]::text[];
    statement text;
BEGIN
    IF to_regclass('gapless.version') IS NULL THEN
        RETURN;
    END IF;
    DELETE FROM gapless.feeds
    WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = feed)
       OR feed = ANY (current_setting('gapless.removing')::regclass[]);

    -- This also finds the triggers of partitions that have been detached.
    PERFORM set_config('lock_timeout', '5s', true);
    FOR orphan IN
        SELECT tgname, tgrelid::regclass AS rel
        FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
        WHERE pronamespace = 'gapless'::regnamespace AND proname ~ ours
          AND NOT EXISTS (SELECT FROM gapless.feeds WHERE feed IN (tgrelid, pg_partition_root(tgrelid)))
        ORDER BY tgrelid IS DISTINCT FROM pg_partition_root(tgrelid), tgrelid
    LOOP
        -- This lock delays no writer, and waits long enough for autovacuum to give way.
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', orphan.rel);
        drops := drops || format('DROP TRIGGER %I ON %s', orphan.tgname, orphan.rel);
    END LOOP;
    PERFORM set_config('lock_timeout', patience, true);
    FOREACH statement IN ARRAY drops LOOP
        EXECUTE statement;
    END LOOP;
    DELETE FROM gapless.pruned WHERE feed NOT IN (SELECT feed FROM gapless.feeds);
    IF EXISTS (SELECT FROM gapless.feeds) THEN
        RETURN;
    END IF;

    DROP TABLE gapless.version, gapless.feeds, gapless.pruned;
    DROP SEQUENCE gapless.last_fold;
    FOR statement IN
        SELECT format('DROP ROUTINE %s', oid::regprocedure) FROM pg_proc
        WHERE pronamespace = 'gapless'::regnamespace AND proname ~ ours
    LOOP
        EXECUTE statement;
    END LOOP;
    BEGIN
        DROP SCHEMA gapless;
    EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
        RAISE WARNING 'the schema gapless stays: it, or something in it, was not made by gapless setup';
    END;
END
$$;
