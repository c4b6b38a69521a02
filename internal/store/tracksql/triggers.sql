-- The triggers that a tracked table should have. Statement triggers are quicker, but a partition does
-- not inherit them, and logical replication does not fire them. enabled is as in pg_trigger.
CREATE OR REPLACE FUNCTION gapless.wanted_triggers(entry gapless.tracked, OUT name text, OUT logger text, OUT enabled "char", OUT definition text)
RETURNS SETOF record LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('gapless_%s_%s', entry.number, purpose), format('log_%s%s', entry.number, suffix), enabled::"char",
           format('AFTER %s ON %s %s EXECUTE FUNCTION gapless.log_%s%s()', events, entry.rel, options, entry.number, suffix)
    FROM (VALUES
        ('r', 'insert', '', 'O', 'INSERT', 'REFERENCING NEW TABLE AS gapless_new'),
        ('r', 'update', '', 'O', 'UPDATE', 'REFERENCING OLD TABLE AS gapless_old NEW TABLE AS gapless_new'),
        ('r', 'delete', '', 'O', 'DELETE', 'REFERENCING OLD TABLE AS gapless_old'),
        -- ENABLE TRIGGER ALL would make this one fire beside the three above, but for its condition.
        ('r', 'replica', '_row', 'R', 'INSERT OR UPDATE OR DELETE', $w$FOR EACH ROW WHEN (current_setting('session_replication_role') = 'replica')$w$),
        ('r', 'truncate', '', 'A', 'TRUNCATE', ''),
        ('p', 'row', '_row', 'A', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW'),
        ('p', 'truncate', '_row', 'A', 'TRUNCATE', '')
    ) wanted (kind, purpose, suffix, enabled, events, options)
    WHERE kind = (SELECT relkind::text FROM pg_class WHERE oid = entry.rel)
$$;

-- A table and its partitions, each before its own. Unlike pg_partition_tree, it takes no locks.
CREATE OR REPLACE FUNCTION gapless.tree(root regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree AS (SELECT oid FROM pg_class WHERE oid = root UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
    SELECT oid::regclass FROM tree
$$;

-- The wanted triggers that a table or its partitions lack or have in another state, which is null for one that is missing.
CREATE OR REPLACE FUNCTION gapless.wrong_triggers(entry gapless.tracked, OUT rel regclass, OUT name text, OUT state "char", OUT enabled "char", OUT definition text)
RETURNS SETOF record LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT part, w.name, t.tgenabled, w.enabled, w.definition
    FROM gapless.wanted_triggers(entry) w JOIN gapless.tree(entry.rel) part ON part = entry.rel OR w.name LIKE '%\_row'
    LEFT JOIN pg_trigger t ON t.tgrelid = part AND t.tgname = w.name::name AND t.tgfoid = to_regproc('gapless.' || w.logger)
    WHERE t.tgenabled IS DISTINCT FROM w.enabled
$$;

-- Locks tables and their partitions, waiting for at most patience in all. A writer that waits for us looks for a
-- deadlock after deadlock_timeout. By then we have every lock, or else hold none, so it is never the writer that fails.
CREATE OR REPLACE PROCEDURE gapless.lock_tables(roots regclass[], mode text, patience interval)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '5s' AS $$
DECLARE
    rels regclass[] := ARRAY(SELECT part FROM unnest(roots) root, gapless.tree(root) part);
    rel regclass;
    deadline timestamptz;
    safe_until timestamptz;
    wait integer;
BEGIN
    -- This lock delays no writer, and waits long enough for autovacuum to give way.
    FOREACH rel IN ARRAY rels LOOP
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', rel);
    END LOOP;
    deadline := clock_timestamp() + patience;
    LOOP
        safe_until := least(deadline, clock_timestamp() + current_setting('deadlock_timeout')::interval / 2);
        BEGIN
            FOREACH rel IN ARRAY rels LOOP
                wait := extract(epoch FROM CASE rel WHEN rels[1] THEN deadline ELSE safe_until END - clock_timestamp()) * 1000;
                PERFORM set_config('lock_timeout', greatest(1, wait)::text, true);
                EXECUTE format('LOCK TABLE ONLY %s IN %s MODE %s', rel, mode, CASE WHEN wait < 1 THEN 'NOWAIT' END);
            END LOOP;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF deadline - clock_timestamp() < interval '1 ms' THEN
                RAISE;
            END IF;
            rels := rel || array_remove(rels, rel);
        END;
    END LOOP;
END
$$;

-- Enables a table's triggers as they should be.
CREATE OR REPLACE PROCEDURE gapless.enable_triggers(entry gapless.tracked)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wrong record;
BEGIN
    FOR wrong IN SELECT * FROM gapless.wrong_triggers(entry) LOOP
        EXECUTE format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', wrong.rel, CASE wrong.enabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, wrong.name);
    END LOOP;
END
$$;

-- Drops a table's triggers and forgets it.
CREATE OR REPLACE PROCEDURE gapless.drop_entry(entry gapless.tracked)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    former regrole;
BEGIN
    EXECUTE format('DROP FUNCTION IF EXISTS gapless.log_%s(), gapless.log_%1$s_row() CASCADE', entry.number);
    DELETE FROM gapless.partitions WHERE number = entry.number;
    DELETE FROM gapless.tracked WHERE number = entry.number;
    FOR former IN DELETE FROM gapless.granted g WHERE g.rel = entry.rel AND g.rel NOT IN (SELECT rel FROM gapless.tracked) RETURNING reader LOOP
        IF EXISTS (SELECT FROM pg_class WHERE oid = entry.rel) AND EXISTS (SELECT FROM pg_roles WHERE oid = former) THEN
            EXECUTE format('REVOKE SELECT ON %s FROM %s', entry.rel, former);
        END IF;
    END LOOP;
END
$$;

-- Makes everyone reload, and drops the events so far. They may show what must no longer be shown.
CREATE OR REPLACE PROCEDURE gapless.start_over(changes regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('TRUNCATE %s', changes);
    UPDATE gapless.feeds SET generation = generation + 1 WHERE feed = changes;
END
$$;
