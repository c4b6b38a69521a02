-- Makes the insert trigger's function for id columns of one name. Its queries
-- name the column, so their plans are cached. It runs with the caller's rights,
-- and a SET clause would cost more than its body; every call in it matches a
-- built-in's types exactly, so no user's overload is a better fit.
CREATE OR REPLACE FUNCTION gapless.make_notifier(id name) RETURNS regproc
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    notifier text := 'gapless.inserted_' || encode(substr(sha256(convert_to(id, 'UTF8')), 1, 8), 'hex');
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %L', notifier, format($body$
DECLARE
    query text;
    ids text;
BEGIN
    -- A sidecar waits for this lock, to read the moment that the transaction ends. It is only tried.
    BEGIN
        ids := pg_try_advisory_xact_lock(1734439020, pg_backend_pid())::text;
    EXCEPTION WHEN OTHERS THEN
    END;
    -- A notice costs a write to the socket, and is needless if the client's own
    -- statement is INSERT INTO this table ... RETURNING the id. The clock keeps a
    -- long script from being copied once for each of its inserts.
    IF pg_trigger_depth() = 1 AND clock_timestamp() < statement_timestamp() + interval '10 ms' THEN
        query := rtrim(translate(lower(current_query() COLLATE "C"), E'(\n"', '  '), '; ');
        IF split_part(query, ' returning ', -1) IN (%2$L, '*', lower(TG_TABLE_NAME::text) || '.' || %2$L)
            AND starts_with(query, 'insert into ') AND strpos(query, ';') = 0
            AND split_part(split_part(query, ' ', 3), '.', -1) = lower(TG_TABLE_NAME::text)
        THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        SELECT n.%1$I INTO STRICT ids FROM gapless_new n;
    EXCEPTION
    WHEN too_many_rows THEN
        BEGIN
            SELECT CASE WHEN length(string_agg(shown, ',')) <= 8000 THEN string_agg(shown, ',')
                ELSE min(lo)::text || '-' || max(hi)::text END
            INTO ids
            FROM (
                SELECT min(id), max(id), min(id)::text || coalesce('-' || nullif(max(id), min(id))::text, '')
                FROM (
                    SELECT n.%1$I::bigint, n.%1$I::bigint - dense_rank() OVER (ORDER BY n.%1$I) FROM gapless_new n
                ) ranked (id, run)
                GROUP BY run ORDER BY run
            ) runs (lo, hi, shown);
        EXCEPTION WHEN OTHERS THEN
            RETURN NULL;
        END;
    WHEN OTHERS THEN
        -- No row, or the column has changed. A hint is never worth a failed insert.
        RETURN NULL;
    END;
    IF ids IS NOT NULL THEN
        RAISE INFO 'gapless 1 %% %%', TG_RELID, ids USING ERRCODE = 'GL001';
    END IF;
    RETURN NULL;
END
$body$, id, lower(id::text)));
    -- Whoever installed the schema must be able to repeat this.
    EXECUTE format('ALTER FUNCTION %s() OWNER TO %s', notifier,
        (SELECT relowner::regrole FROM pg_class WHERE oid = 'gapless.version'::regclass));
    RETURN notifier::regproc;
END
$$;

-- Registers a feed and adds the triggers that its table or partitions lack. One
-- that is right is left alone: a changed trigger means a break in the records.
CREATE OR REPLACE PROCEDURE gapless.attach(root regclass, id name, patience text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '5s' AS $$
DECLARE
    notifier regproc := gapless.make_notifier(id);
    missing record;
    changes text[] := ARRAY[]::text[];
    change text;
BEGIN
    IF pg_partition_root(root) <> root THEN
        RAISE '% is a partition; set up its root table, %', root, pg_partition_root(root);
    END IF;
    IF pg_partition_root(root) IS NULL AND EXISTS (SELECT FROM pg_inherits WHERE root IN (inhparent, inhrelid)) THEN
        RAISE '% uses table inheritance, so triggers would miss some deletes; use declarative partitions, or do without setup', root;
    END IF;

    INSERT INTO gapless.feeds (feed, id_column) VALUES (root, id) ON CONFLICT DO NOTHING;
    -- Records of another column's ids say nothing about this one's.
    UPDATE gapless.feeds SET generation = generation + 1, id_column = id, id_sequence = NULL
    WHERE feed = root AND (gapless.find_id(root, id)).id IS DISTINCT FROM id;
    UPDATE gapless.feeds SET id_column = id, id_sequence = latest.seq FROM gapless.find_id(root, id) AS latest (name, seq)
    WHERE feed = root AND (id_column, id_sequence) IS DISTINCT FROM (id, latest.seq);

    FOR missing IN
        SELECT rel, wanted.*
        FROM (SELECT root UNION ALL SELECT relid FROM pg_partition_tree(root) WHERE level > 0) tree (rel),
        LATERAL (VALUES
            ('gapless_inserted', notifier, 'O', format(
                'AFTER INSERT ON %s REFERENCING NEW TABLE AS gapless_new WHEN (current_setting(%L, true) = %L) EXECUTE FUNCTION %s()',
                rel, 'gapless.notices', 'on', notifier)),
            ('gapless_deleted', 'gapless.deleted'::regproc, 'A', format(
                'AFTER DELETE ON %s REFERENCING OLD TABLE AS gapless_old EXECUTE FUNCTION gapless.deleted(%L)',
                rel, id)),
            ('gapless_truncated', 'gapless.truncated'::regproc, 'A', format(
                'BEFORE TRUNCATE ON %s WHEN (gapless.measure(%L::regclass)) EXECUTE FUNCTION gapless.truncated(%L)',
                rel, rel, id))
        ) wanted (name, function, enabled, definition)
        WHERE NOT EXISTS (
            SELECT FROM pg_trigger t
            WHERE t.tgrelid = rel AND t.tgname = wanted.name AND t.tgfoid = wanted.function
              AND t.tgenabled::text IN (wanted.enabled, 'A'))
    LOOP
        -- This lock delays no writer, and waits long enough for autovacuum to give way.
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', missing.rel);
        changes := changes || format('CREATE OR REPLACE TRIGGER %I %s', missing.name, missing.definition);
        IF missing.enabled = 'A' THEN
            changes := changes || format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER %I', missing.rel, missing.name);
        END IF;
    END LOOP;

    PERFORM set_config('lock_timeout', patience, true);
    FOREACH change IN ARRAY changes LOOP
        EXECUTE change;
    END LOOP;
END
$$;
