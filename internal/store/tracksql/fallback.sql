-- What a trigger does when its built-in queries will not do: after a migration, for a large
-- statement, for a TRUNCATE and for a partition's first row. These run with the rights of the table's owner.

-- A table's entry. A snapshot from before it was tracked does not show it, so its trigger brings a copy.
CREATE OR REPLACE FUNCTION gapless.entry(copy jsonb) RETURNS gapless.tracked
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry gapless.tracked;
BEGIN
    SELECT * INTO entry FROM gapless.tracked t WHERE t.number = (copy ->> 'number')::integer AND t.choices = copy -> 'choices';
    IF NOT FOUND THEN
        entry := jsonb_populate_record(entry, copy);
    END IF;
    RETURN entry;
END
$$;

-- May a role write a feed's events? A restore that leaves out grants takes that from a table's owner.
CREATE OR REPLACE FUNCTION gapless.may_log(role name, feed regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT has_schema_privilege(role, 'gapless', 'USAGE') AND has_table_privilege(role, feed, 'INSERT')
       AND has_sequence_privilege(role, 'gapless.lastval_echo', 'UPDATE')
$$;

-- The little that a table's layout depends on. It is far quicker to get, which counts since every new connection does.
CREATE OR REPLACE FUNCTION gapless.outline(rel regclass, feed regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    width integer;
    outline text;
BEGIN
    SELECT relnatts, ROW(oid, feed::oid, relispartition, relhassubclass AND relkind = 'r', relpersistence, relforcerowsecurity)::text
    INTO width, outline FROM pg_class WHERE oid = rel;
    outline := outline || (SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = rel AND indisprimary AND indimmediate);
    FOR number IN 1 .. width + 10 LOOP
        IF has_column_privilege(rel, number::smallint, 'SELECT') IS NOT NULL THEN
            outline := outline || number || (pg_identify_object_as_address('pg_class'::regclass, rel, number))::text;
        END IF;
    END LOOP;
    RETURN md5(outline);
END
$$;

-- The layouts that a table's triggers have queries for. The first lists the columns to show. If some are
-- excluded, a second takes those out of the whole row: that is slower, but outlasts a new or dropped column.
CREATE OR REPLACE FUNCTION gapless.variants(layout gapless.layout) RETURNS gapless.layout[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    loose gapless.layout := layout;
BEGIN
    loose.shown := NULL;
    RETURN CASE WHEN layout.hidden IS NULL THEN ARRAY[layout] ELSE ARRAY[layout, loose] END;
END
$$;

-- Which of a trigger's variants, given by their hashes, still fits its table and its change table; null if
-- none does. It is declared immutable so that it runs when its call is planned, which is again after any DDL on the two.
CREATE OR REPLACE FUNCTION gapless.fitting_variant(copy jsonb, rel regclass, feed regclass, outline text, hashes text[]) RETURNS integer
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry record;
BEGIN
    IF NOT gapless.may_log(current_user, feed) THEN
        RETURN NULL;
    ELSIF gapless.outline(rel, feed) = outline THEN
        RETURN 1;
    END IF;
    entry := gapless.entry(copy);
    RETURN (SELECT min(array_position(hashes, md5(v::text))) FROM unnest(gapless.variants(gapless.layout_of(rel, entry.choices))) v
        WHERE entry.rel = fitting_variant.rel AND entry.feed = fitting_variant.feed);
END
$$;

-- The application's lastval(), or null if it has none that we may read.
CREATE OR REPLACE FUNCTION gapless.last_value() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN lastval();
EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege THEN
    RETURN NULL;
END
$$;

-- Makes every subscriber reload if the transaction commits, since it has changes that could not be
-- logged. An event that is deleted unread does that, and unlike a counter it makes no writer wait.
CREATE OR REPLACE FUNCTION gapless.log_loss(copy jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    feed constant regclass := (gapless.entry(copy)).feed;
    written tid;
BEGIN
    IF (pg_identify_object('pg_class'::regclass, feed, 0)).schema = 'gapless' THEN
        EXECUTE format($sql$INSERT INTO %s ("table", op, shared) VALUES ('', 'truncate', true) RETURNING ctid$sql$, feed) INTO written;
        EXECUTE format('DELETE FROM %s WHERE ctid = $1', feed) USING written;
    END IF;
END
$$;

-- Lists a partition that is getting its first row.
CREATE OR REPLACE FUNCTION gapless.list_partition(entry gapless.tracked, leaf regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO gapless.partitions SELECT entry.number, leaf, pg_relation_filenode(leaf)
    WHERE NOT EXISTS (SELECT FROM gapless.partitions p WHERE (p.number, p.part, p.file) = (entry.number, leaf::oid, pg_relation_filenode(leaf)));
    -- A file that this transaction made would be truncated in place, which the list cannot show.
    IF FOUND AND EXISTS (SELECT FROM pg_class WHERE oid = leaf AND gapless.is_ours(xmin)) THEN
        EXECUTE format('CREATE OR REPLACE TRIGGER gapless_%s_emptied AFTER TRUNCATE ON %s EXECUTE FUNCTION gapless.log_%1$s_row()', entry.number, leaf);
    END IF;
END
$$;

-- The statement that logs one firing, with a row trigger's records as $1 and $2; null if there is
-- nothing to log. It raises an error if the change cannot be logged.
CREATE OR REPLACE FUNCTION gapless.log_statement(entry gapless.tracked, fired_on regclass, op text, level text, doubted boolean) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    layout gapless.layout;
    events text;
    refilled boolean;
BEGIN
    -- The change table has been dropped, or this is some other table's trigger.
    IF pg_relation_filenode(entry.feed) IS NULL OR entry.rel NOT IN (fired_on, coalesce(pg_partition_root(fired_on), fired_on)) THEN
        RETURN NULL;
    END IF;
    layout := gapless.layout_of(entry.rel, entry.choices);
    IF layout.problem IS NOT NULL THEN
        RAISE '%', layout.problem;
    ELSIF NOT gapless.may_log(current_user, entry.feed) THEN
        RAISE insufficient_privilege;
    END IF;
    IF op = 'TRUNCATE' THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM %s)', fired_on) INTO refilled;
        IF refilled OR fired_on <> entry.rel THEN
            RAISE 'the table is not empty after its TRUNCATE';
        END IF;
        DELETE FROM gapless.partitions p WHERE p.number = entry.number;
        RETURN format($sql$INSERT INTO %s ("table", op, shared) VALUES (%L, 'truncate', true)$sql$, entry.feed, entry.label);
    END IF;
    IF fired_on <> entry.rel THEN
        PERFORM gapless.list_partition(entry, fired_on);
    END IF;
    events := CASE level WHEN 'ROW' THEN gapless.events_query(layout, op, '($1)', '($2)', false) ELSE gapless.events_query(layout, op, NULL, NULL, false) END;
    RETURN format('INSERT INTO %s ("table", shared, op, key, scope, data) SELECT %L, %L, e.op, e.key, e.scope, e.data FROM (%s) e',
        entry.feed, entry.label, layout.scope IS NULL, CASE WHEN doubted THEN gapless.corrected_query(entry.rel, layout, events) ELSE events END);
END
$$;
