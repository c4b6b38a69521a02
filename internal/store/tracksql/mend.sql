-- Two things that a migration leaves behind could later lose a change or show a hidden column, and
-- neither needs a decision. A sidecar that finds one has it mended.

-- Is a column excluded, or the scope, by its name alone? A rename would then undo that.
CREATE OR REPLACE FUNCTION gapless.is_unpinned(entry gapless.tracked, layout gapless.layout) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_attribute, jsonb_build_object('number', attnum) pin
        WHERE attrelid = entry.rel AND (attname = ANY (layout.hidden) OR attname = layout.scope) AND NOT (
            (entry.choices ->> 'oid')::oid = entry.rel AND
            entry.choices @> CASE WHEN attname = layout.scope THEN jsonb_build_object('scope', pin) ELSE jsonb_build_object('excluded', ARRAY[pin]) END));
END
$$;

-- Are a table's triggers all on for ordinary sessions, but not as they should be for replication?
CREATE OR REPLACE FUNCTION gapless.is_astray(entry gapless.tracked) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT bool_and(state IN ('O', 'A') IS TRUE) IS TRUE FROM gapless.wrong_triggers(entry)
$$;

-- Pins such columns by their numbers, and enables for replication the triggers that ENABLE TRIGGER
-- has left on for ordinary sessions only. It never enables a trigger that is off, so anyone may call it.
CREATE OR REPLACE FUNCTION gapless.mend(changes regclass) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
    entry gapless.tracked;
    pinned jsonb;
    rel regclass;
    astray regclass[];
BEGIN
    PERFORM pg_advisory_xact_lock(x'6761706c65737301'::bigint);
    FOR entry IN
        SELECT t.* FROM gapless.tracked t JOIN pg_class c ON c.oid = t.rel, gapless.layout_of(t.rel, t.choices) layout
        WHERE t.feed = changes AND layout.problem IS NULL AND gapless.is_unpinned(t, layout)
          AND c.relowner = (SELECT proowner FROM pg_proc WHERE oid = to_regproc(format('gapless.log_%s_row', t.number)))
    LOOP
        pinned := gapless.choose(entry.rel, entry.choices, NULL, '{}');
        -- A name that was excluded stays so, though no column has it just now.
        IF pinned -> 'oid' = entry.choices -> 'oid' THEN
            pinned := jsonb_set(pinned, '{excluded}', to_jsonb(ARRAY(SELECT DISTINCT jsonb_array_elements((entry.choices -> 'excluded') || (pinned -> 'excluded')))));
        END IF;
        UPDATE gapless.tracked SET choices = pinned WHERE number = entry.number RETURNING * INTO entry;
        CALL gapless.make_loggers(entry);
    END LOOP;

    astray := ARRAY(SELECT t.rel FROM gapless.tracked t WHERE t.feed = changes AND gapless.is_astray(t));
    BEGIN
        -- This gives way to a vacuum or a migration that is under way.
        FOR rel IN SELECT gapless.tree(unnest(astray)) LOOP
            EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE NOWAIT', rel);
        END LOOP;
        CALL gapless.lock_tables(astray, 'SHARE ROW EXCLUSIVE', '50 ms');
        FOR entry IN SELECT * FROM gapless.tracked t WHERE t.feed = changes AND t.rel = ANY (astray) AND gapless.is_astray(t) LOOP
            CALL gapless.enable_triggers(entry);
        END LOOP;
    EXCEPTION WHEN lock_not_available THEN
        RETURN;
    END;
END
$$;
