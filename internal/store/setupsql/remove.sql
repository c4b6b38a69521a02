DO $$
DECLARE
    ours constant text := '^(find_id|fold|deleted|measure|truncated|new_generation|make_notifier|attach|inserted_[0-9a-f]{16})$';
    statement text;
BEGIN
    IF to_regclass('gapless.version') IS NULL THEN
        RETURN;
    END IF;
    DELETE FROM gapless.feeds
    WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = feed)
       OR feed = ANY (current_setting('gapless.removing')::regclass[]);

    -- This also finds the triggers of partitions that have been detached.
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
        FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
        WHERE pronamespace = 'gapless'::regnamespace AND proname ~ ours
          AND NOT EXISTS (SELECT FROM gapless.feeds WHERE feed IN (tgrelid, pg_partition_root(tgrelid)))
        ORDER BY tgrelid IS DISTINCT FROM pg_partition_root(tgrelid), tgrelid
    LOOP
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
