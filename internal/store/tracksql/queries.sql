-- These functions write the queries by which a trigger finds its events. A statement trigger
-- reads its rows from transition tables. A row trigger names its records, as old_row and new_row.

-- The parts of a query that deal with one image of a row, which the query calls alias. The
-- image has the columns k1, k2 and so on, scope and content. It is of a record, or else of each row of rel.
CREATE OR REPLACE FUNCTION gapless.image(layout gapless.layout, alias text, record text, rel text,
    OUT source text, OUT keys text[], OUT event text, OUT stamp text, OUT content text)
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    prefix constant text := coalesce(record, 'r') || '.';
    shown constant text := (SELECT string_agg(prefix || quote_ident(name), ', ') FROM unnest(layout.shown) name);
    -- coalesce keeps r.* from being expanded into its columns.
    whole constant text := coalesce(record, 'coalesce(r.*)');
BEGIN
    SELECT string_agg(format('%s%I AS k%s', prefix, name, place), ', '), array_agg(format('%s.k%s', alias, place))
    INTO source, keys FROM unnest(layout.keys) WITH ORDINALITY key (name, place);
    source := format('%s, %s AS scope, %s AS content%s', source, coalesce(prefix || quote_ident(layout.scope), 'NULL::text'),
        coalesce('(SELECT coalesce(shown.*) FROM (SELECT ' || shown || ') shown)', 'to_jsonb(' || whole || ') - ' || quote_literal(layout.hidden) || '::text[]', whole),
        CASE WHEN record IS NULL THEN format(' FROM %s r', rel) END);
    event := format('json_build_array(%s), %s.scope::text COLLATE "C"', array_to_string(keys, ', '), alias);
    -- Two images with the same stamp, byte for byte, are of one key in one scope.
    stamp := format('ROW(%s, %s.scope)', array_to_string(keys, ', '), alias);
    content := format(CASE WHEN shown IS NULL AND layout.hidden IS NOT NULL THEN 'ROW(%s.content)' ELSE '%s.content' END, alias);
END
$$;

-- The event of a firing that has exactly one, which is the common case and must be quick. Its op
-- is '' if nothing that events show has changed, and null if there are more events.
CREATE OR REPLACE FUNCTION gapless.sole_query(layout gapless.layout, op text, old_row text, new_row text) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE op
        WHEN 'INSERT' THEN format($q$SELECT CASE WHEN NOT %s THEN 'insert' END, %s, to_json(n.content) FROM (SELECT %s) n$q$, many, n.event, n.source)
        WHEN 'DELETE' THEN format($q$SELECT CASE WHEN NOT %s THEN 'delete' END, %s, NULL::json FROM (SELECT %s) o$q$, many, o.event, o.source)
        ELSE format($q$SELECT CASE WHEN %s OR NOT record_image_eq(%s, %s) THEN NULL WHEN record_image_eq(%s, %s) THEN '' ELSE 'update' END,
                %s, to_json(n.content) FROM (SELECT %s) o, (SELECT %s) n$q$, many, o.stamp, n.stamp, o.content, n.content, n.event, o.source, n.source) END
    FROM gapless.image(layout, 'o', old_row, 'gapless_old') o, gapless.image(layout, 'n', new_row, 'gapless_new') n,
         coalesce(CASE WHEN old_row IS NULL THEN format('EXISTS (SELECT FROM gapless_%s OFFSET 1)', CASE op WHEN 'DELETE' THEN 'old' ELSE 'new' END) END, 'false') many
$$;

-- All events of a firing, in the order of the changes. Each has the columns op, key, scope and data, and then k1, k2 and so on.
CREATE OR REPLACE FUNCTION gapless.events_query(layout gapless.layout, op text, old_row text, new_row text, cached boolean) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE op
        WHEN 'INSERT' THEN format($q$SELECT e.* FROM (SELECT 'insert'::text, %s, to_json(n.content), %s FROM (SELECT %s) n) e (op, key, scope, data)$q$, n.event, new_keys, n.source)
        WHEN 'DELETE' THEN format($q$SELECT e.* FROM (SELECT 'delete'::text, %s, NULL::json, %s FROM (SELECT %s) o) e (op, key, scope, data)$q$, o.event, old_keys, o.source)
        -- PostgreSQL fills both transition tables in step, so their rows pair up by position.
        -- A cached plan has a full join, which is never a nested loop, however few rows it was made for.
        ELSE format($q$SELECT e.* FROM (
                SELECT %1$s, o.scope, %2$s, n.scope, n.content, NOT record_image_eq(%3$s, %4$s)
                FROM (SELECT row_number() OVER () AS place, %5$s) o %11$s JOIN (SELECT row_number() OVER () AS place, %6$s) n ON o.place = n.place
                WHERE record_image_eq(%12$s, %13$s) IS NOT TRUE ORDER BY n.place OFFSET 0
            ) n (%7$s, old_scope, %8$s, scope, content, moved), LATERAL (
                SELECT 'delete'::text, json_build_array(%9$s), n.old_scope::text COLLATE "C", NULL::json, %9$s WHERE n.moved
                UNION ALL SELECT CASE WHEN n.moved THEN 'insert' ELSE 'update' END, %10$s, to_json(n.content), %2$s
            ) e (op, key, scope, data, %8$s)$q$, old_keys, new_keys, o.stamp, n.stamp, o.source, n.source,
            replace(old_keys, 'o.', 'old_'), replace(new_keys, 'n.', ''), replace(old_keys, 'o.', 'n.old_'), n.event, CASE WHEN cached THEN 'FULL' END, o.content, n.content) END
    FROM gapless.image(layout, 'o', old_row, 'gapless_old') o, gapless.image(layout, 'n', new_row, 'gapless_new') n,
         array_to_string(o.keys, ', ') old_keys, array_to_string(n.keys, ', ') new_keys
$$;

-- Did this transaction write a row's version?
CREATE OR REPLACE FUNCTION gapless.is_ours(writer xid) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ours constant bigint := pg_current_xact_id()::text::bigint;
    later constant bigint := (writer::text::bigint - ours) & 4294967295;
BEGIN
    RETURN later = 0 OR later < 2147483648 AND pg_xact_status((ours + later)::text::xid8) = 'in progress';
END
$$;

-- The condition that r is the row which has a key now. Under REPEATABLE READ, a row that another
-- transaction has deleted is still visible beside it, so only our own version counts.
CREATE OR REPLACE FUNCTION gapless.has_key(layout gapless.layout, key text[]) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('r.%I %s %s AND ', name, equals, value), '') || 'gapless.is_ours(r.xmin)'
    FROM unnest(layout.keys, layout.equals, key) parts (name, equals, value)
$$;

-- The events of a firing, and then those that it takes to end on the rows as they are now. An image
-- is stale if its row was changed again, and that was logged first. Its key may even be another
-- row's by now, in another scope. Then the scope that got the stale image gets a delete.
CREATE OR REPLACE FUNCTION gapless.corrected_query(rel regclass, layout gapless.layout, events text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($q$WITH own AS (SELECT row_number() OVER () AS place, e.* FROM (%s) e), checked AS (
                SELECT e.*, present.*, e.op <> 'delete' AND (e.key::text, e.scope) IS DISTINCT FROM (present.key_now::text, present.scope_now) AS stray
                FROM (
                    SELECT DISTINCT ON (e.key::text, e.scope) e.*, e.place = max(e.place) OVER (PARTITION BY %s) AS final
                    FROM own e ORDER BY e.key::text, e.scope, e.place DESC
                ) e LEFT JOIN LATERAL (SELECT %s, to_json(t.content) FROM (SELECT %s WHERE %s LIMIT 1) t) present (key_now, scope_now, data_now) ON true
            )
            SELECT e.op, e.key, e.scope, e.data FROM (
                SELECT 1 AS step, e.place, e.op, e.key, e.scope, e.data FROM own e
                UNION ALL SELECT 2, e.place, 'delete', e.key, e.scope, NULL FROM checked e WHERE e.stray
                UNION ALL (
                    SELECT DISTINCT ON (e.key_now::text) 3, e.place, CASE WHEN e.stray OR e.op = 'delete' THEN 'insert' ELSE 'update' END, e.key_now, e.scope_now, e.data_now
                    FROM checked e WHERE e.key_now IS NOT NULL AND (e.stray OR e.final AND e.data::text IS DISTINCT FROM e.data_now::text))
            ) e ORDER BY e.step, e.place$q$,
        events, array_to_string(e.keys, ', '), t.event, t.source, gapless.has_key(layout, e.keys))
    FROM gapless.image(layout, 't', NULL, rel::text) t, gapless.image(layout, 'e', NULL, NULL) e
$$;
