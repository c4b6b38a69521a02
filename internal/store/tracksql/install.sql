-- Makes a change table, unless it exists, and sets it up as a feed.
CREATE OR REPLACE FUNCTION gapless.make_feed(name text, patience interval) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1min' AS $$
DECLARE
    changes regclass := to_regclass(format('gapless.%I', name));
BEGIN
    IF changes IS NULL AND to_regtype(format('gapless.%I', name)) IS NULL THEN
        EXECUTE format($sql$CREATE TABLE gapless.%I (
            id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            "table"    text NOT NULL,
            op         text NOT NULL,
            key        json,
            scope      text,
            -- True for an event that every scope gets.
            shared     boolean NOT NULL,
            data       json,
            created_at timestamptz NOT NULL DEFAULT now())$sql$, name);
        changes := format('gapless.%I', name)::regclass;
        CALL gapless.make_private('TABLE', changes::text);
        CALL gapless.make_private('TABLE', pg_get_serial_sequence(changes::text, 'id'));
    ELSIF changes IS NULL OR changes NOT IN (SELECT feed FROM gapless.tracked) THEN
        RAISE USING ERRCODE = 'GL002', MESSAGE = format('gapless.%I is not a change table', name), HINT = 'give --into another name';
    END IF;
    IF (SELECT count(*) FROM pg_trigger WHERE tgrelid = changes AND tgname IN ('gapless_deleted', 'gapless_truncated') AND tgenabled = 'A') < 2 THEN
        CALL gapless.attach(changes, 'id', (extract(epoch FROM patience) * 1000)::integer::text);
        -- The tables' triggers tell the proxy themselves, which costs a write less.
        PERFORM set_config('lock_timeout', (extract(epoch FROM patience) * 1000)::integer::text, true);
        EXECUTE format('DROP TRIGGER gapless_inserted ON %s', changes);
    END IF;
    RETURN changes;
END
$$;

-- A table's choices: those that it has, with a new scope and more excluded columns.
CREATE OR REPLACE FUNCTION gapless.choose(target regclass, earlier jsonb, scope text, excluded text[]) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    numbers constant jsonb := (SELECT jsonb_object_agg(attname, attnum) FROM pg_attribute WHERE attrelid = target AND attnum > 0 AND NOT attisdropped);
    choices jsonb := jsonb_build_object('oid', target::oid, 'excluded', '[]'::jsonb) || coalesce(earlier, '{}');
    layout gapless.layout;
BEGIN
    IF numbers ? scope OR scope IS NOT NULL AND NOT choices ? 'scope' THEN
        choices := choices || jsonb_build_object('scope', jsonb_build_object('name', scope));
    END IF;
    IF NOT numbers ?& excluded THEN
        RAISE USING ERRCODE = 'GL002', MESSAGE = format('%s lacks a column that is to be excluded', target), HINT = 'check --exclude';
    END IF;
    choices := jsonb_set(choices, '{excluded}', (choices -> 'excluded') || to_jsonb(ARRAY(SELECT jsonb_build_object('name', name) FROM unnest(excluded) name)));
    layout := gapless.layout_of(target, choices);
    IF layout.problem IS NOT NULL THEN
        RAISE USING ERRCODE = 'GL002', MESSAGE = layout.problem, HINT = layout.fix;
    END IF;
    scope := coalesce(layout.scope, choices -> 'scope' ->> 'name');
    RETURN jsonb_strip_nulls(jsonb_build_object('oid', target::oid,
        'scope', CASE WHEN scope IS NOT NULL THEN jsonb_build_object('name', scope, 'number', numbers -> scope) END,
        'excluded', ARRAY(SELECT jsonb_build_object('name', name, 'number', numbers -> name) FROM unnest(layout.hidden) name)));
END
$$;

-- Gives a table the triggers that it lacks. One that is right is left alone, since a changed
-- trigger makes subscribers reload.
CREATE OR REPLACE PROCEDURE gapless.make_triggers(entry gapless.tracked)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wrong record;
BEGIN
    FOR wrong IN SELECT DISTINCT name, enabled, definition FROM gapless.wrong_triggers(entry) LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER %I %s', wrong.name, wrong.definition);
    END LOOP;
    CALL gapless.enable_triggers(entry);
    INSERT INTO gapless.partitions
    SELECT entry.number, part::oid, pg_relation_filenode(part) FROM gapless.tree(entry.rel) part WHERE part <> entry.rel AND pg_relation_filenode(part) IS NOT NULL
    EXCEPT SELECT * FROM gapless.partitions;
END
$$;

-- Tracks tables into a feed. wishes is a list such as [{"label": "users", "target": "public.users", "excluded": ["secret"]}].
CREATE OR REPLACE PROCEDURE gapless.track(feed_name text, wishes jsonb, scope text, patience interval)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1min' AS $$
DECLARE
    changes constant regclass := gapless.make_feed(feed_name, patience);
    -- The choices that were made for a change table outlast a DROP of it.
    known constant gapless.tracked[] := ARRAY(SELECT t FROM gapless.tracked t WHERE t.feed = changes OR pg_relation_filenode(t.feed) IS NULL);
    readers constant regrole[] := ARRAY(SELECT DISTINCT g.reader FROM gapless.granted g JOIN pg_roles r ON r.oid = g.reader
        WHERE g.rel IN (SELECT rel FROM unnest(known)) AND has_table_privilege(r.oid, changes, 'SELECT'));
    sidecar regrole;
    wish record;
    entry gapless.tracked;
    wanted gapless.tracked[] := ARRAY[]::gapless.tracked[];
    replaced gapless.tracked[];
    unready regclass[];
BEGIN
    FOR wish IN SELECT * FROM jsonb_to_recordset(wishes) w (label text, target regclass, excluded text[]) LOOP
        -- Its entry, or else that of the table whose name it has taken.
        SELECT * INTO entry FROM unnest(known) t WHERE t.rel = wish.target OR t.label = wish.label ORDER BY t.feed = changes DESC, t.rel = wish.target DESC;
        -- A new table is no more public than the others: it takes a scope column of theirs that it has.
        entry.choices := gapless.choose(wish.target, entry.choices, coalesce(scope, (
            SELECT min(attname::text) FROM gapless.tracked t JOIN pg_attribute ON attrelid = wish.target AND attname = t.choices -> 'scope' ->> 'name'
            WHERE t.feed = changes AND attname <> 'id' AND entry.number IS NULL)), wish.excluded);
        IF entry.rel IS DISTINCT FROM wish.target THEN
            entry.number := (SELECT coalesce(max(number), 0) + 1 FROM (SELECT number FROM gapless.tracked UNION ALL SELECT number FROM unnest(wanted)) taken);
        ELSIF entry.place = wish.target::text THEN
            -- Another spelling of its name must not rename it for subscribers.
            wish.label := entry.label;
        END IF;
        wanted := wanted || ROW(entry.number, changes, wish.label, wish.target, wish.target::text, entry.choices)::gapless.tracked;
    END LOOP;

    replaced := ARRAY(SELECT t FROM unnest(known) t
        WHERE t <> ALL (wanted) AND EXISTS (SELECT FROM unnest(wanted) w WHERE w.rel = t.rel OR w.label = t.label));
    unready := ARRAY(SELECT rel FROM unnest(replaced) UNION SELECT (w).rel FROM (SELECT unnest(wanted)) all_wanted (w) WHERE EXISTS (SELECT FROM gapless.wrong_triggers(w)));
    -- The slow part comes before the locks, so that writers are held up briefly.
    FOREACH entry IN ARRAY wanted LOOP
        CALL gapless.make_loggers(entry);
    END LOOP;
    IF cardinality(replaced) > 0 THEN
        CALL gapless.lock_tables(unready || changes, 'ACCESS EXCLUSIVE', patience);
        CALL gapless.start_over(changes);
    ELSE
        CALL gapless.lock_tables(unready, 'SHARE ROW EXCLUSIVE', patience);
    END IF;
    PERFORM set_config('lock_timeout', '10ms', true);
    FOREACH entry IN ARRAY replaced LOOP
        IF entry.number IN (SELECT number FROM unnest(wanted)) THEN
            DELETE FROM gapless.tracked WHERE number = entry.number;
        ELSE
            CALL gapless.drop_entry(entry);
        END IF;
    END LOOP;
    FOREACH entry IN ARRAY wanted LOOP
        INSERT INTO gapless.tracked SELECT entry.* ON CONFLICT (number) DO NOTHING;
        CALL gapless.make_triggers(entry);
    END LOOP;
    FOREACH sidecar IN ARRAY readers LOOP
        CALL gapless.grant_tables(changes, sidecar);
    END LOOP;
    IF (SELECT count(*) FROM gapless.tracked WHERE feed = changes) > 1000 THEN
        RAISE USING ERRCODE = 'GL002', MESSAGE = format('%s would have over 1000 tables', changes), HINT = 'divide them among several change tables, with --into';
    END IF;
END
$$;
