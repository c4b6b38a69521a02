SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA gapless;

CREATE PROCEDURE gapless.attach(IN root regclass, IN id name, IN patience text)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '5s'
    AS $$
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

CREATE FUNCTION gapless.deleted() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $_$
DECLARE
    root regclass := coalesce(pg_partition_root(TG_RELID), TG_RELID);
    id text;
    kind regtype;
    written bigint;
BEGIN
    -- Neither a view of this name nor a cast from a user's type may run with our rights.
    IF to_regclass('gapless_old') IS NOT NULL THEN
        RAISE 'a relation named gapless_old is in the way of the trigger %; drop or rename it', TG_NAME;
    END IF;
    IF NOT EXISTS (SELECT FROM gapless_old) THEN
        RETURN NULL;
    END IF;
    id := (gapless.find_id(root, TG_ARGV[0])).id;
    IF id IS NULL THEN
        RETURN NULL;
    END IF;
    EXECUTE format('SELECT pg_typeof(o.%I) FROM gapless_old o LIMIT 1', id) INTO kind;
    WHILE kind NOT IN ('smallint'::regtype, 'integer'::regtype, 'bigint'::regtype) LOOP
        SELECT typbasetype INTO kind FROM pg_type WHERE oid = kind AND typtype = 'd';
    END LOOP;
    IF kind IS NULL THEN
        RETURN NULL;
    END IF;

    -- Ids in a run are all the same distance from their rank. Runs below the
    -- 10,000 highest would be folded at once, so they are written as one span.
    EXECUTE format($sql$
        INSERT INTO gapless.pruned (feed, lo, hi, exact)
        SELECT $1, min(lo), max(hi), count(*) = 1
        FROM (
            SELECT min(id) AS lo, max(id) AS hi, row_number() OVER (ORDER BY run DESC) AS rank
            FROM (
                SELECT id, id - (dense_rank() OVER (ORDER BY id) - 1) AS run
                FROM (SELECT o.%I::bigint FROM gapless_old o) gone (id)
                WHERE id IS NOT NULL
            ) ranked
            GROUP BY run
        ) runs
        GROUP BY least(rank, 10001)
    $sql$, id) USING root;
    GET DIAGNOSTICS written = ROW_COUNT;
    PERFORM gapless.fold(root, written);
    RETURN NULL;
END
$_$;

CREATE FUNCTION gapless.find_id(root regclass, hint name, OUT id text, OUT seq regclass) RETURNS record
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    known_column name;
    known_seq regclass;
    attribute integer;
BEGIN
    SELECT f.id_column, f.id_sequence INTO known_column, known_seq FROM gapless.feeds f WHERE f.feed = root;
    known_column := coalesce(known_column, hint);
    SELECT a.attnum, s.oid INTO attribute, seq
    FROM pg_attribute a
    LEFT JOIN LATERAL (
        SELECT d.refobjid AS oid
        FROM pg_attrdef def
        JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = def.oid
        JOIN pg_sequence ON seqrelid = d.refobjid AND d.refclassid = 'pg_class'::regclass
        WHERE def.adrelid = root AND def.adnum = a.attnum
        UNION ALL
        SELECT d.objid
        FROM pg_depend d
        JOIN pg_sequence ON seqrelid = d.objid AND d.classid = 'pg_class'::regclass
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = root AND d.refobjsubid = a.attnum
    ) s ON true
    WHERE a.attrelid = root AND a.attnum > 0 AND NOT a.attisdropped
      AND (s.oid IS NOT NULL OR a.attname = known_column)
    ORDER BY (s.oid = known_seq) IS TRUE DESC, a.attname = known_column DESC, a.attnum
    LIMIT 1;
    -- pg_attribute may be as old as the snapshot; this is the name as of now.
    id := (pg_identify_object_as_address('pg_class'::regclass, root, attribute)).object_names[3];
END
$$;

CREATE FUNCTION gapless.fold(root regclass, written bigint) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    previous xid8;
    seq regclass;
BEGIN
    -- Count about once in 512 records. nextval would change the application's
    -- lastval(), and random() its seeded series, so the clock decides.
    IF hashtext(clock_timestamp()::text) & 511 >= written THEN
        RETURN;
    END IF;
    IF NOT pg_try_advisory_xact_lock(x'6761706c65737302'::bigint) THEN
        RETURN;
    END IF;

    -- Reading records that an unseen fold has replaced would be a serialization failure.
    SELECT last_value::text::xid8 INTO previous FROM gapless.last_fold;
    IF previous <> pg_current_xact_id() AND NOT pg_visible_in_snapshot(previous, pg_current_snapshot()) THEN
        BEGIN
            PERFORM pg_xact_status(previous);
            RETURN;
        EXCEPTION WHEN invalid_parameter_value THEN
            -- It lies in the future, so it came with a dump of another cluster.
        END;
    END IF;
    PERFORM setval('gapless.last_fold', pg_current_xact_id()::text::bigint);

    IF NOT EXISTS (SELECT FROM gapless.pruned WHERE feed = root ORDER BY hi DESC OFFSET 10001) THEN
        RETURN;
    END IF;
    seq := (gapless.find_id(root, NULL)).seq;
    BEGIN
        -- Records above the sequence are from before it was restarted. One statement,
        -- so that the sequence is read after the snapshot of the records is taken.
        IF has_sequence_privilege(seq, 'SELECT') THEN
            EXECUTE format('DELETE FROM gapless.pruned WHERE feed = $1 AND hi > (SELECT last_value FROM %s) AND lo > (SELECT last_value FROM %1$s)', seq)
            USING root;
        END IF;
        WITH folded AS (
            DELETE FROM gapless.pruned WHERE feed = root
            AND hi <= (SELECT hi FROM gapless.pruned WHERE feed = root ORDER BY hi DESC OFFSET 10000 LIMIT 1)
            RETURNING lo, hi
        )
        INSERT INTO gapless.pruned (feed, lo, hi, exact)
        SELECT root, min(lo), max(hi), false FROM folded HAVING count(*) > 0;
    EXCEPTION WHEN serialization_failure THEN
        RETURN;
    END;
END
$_$;

CREATE FUNCTION gapless.inserted_a56145270ce6b3be() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
    query text;
    ids text;
BEGIN
    -- A notice costs a write to the socket, and is needless if the client's own
    -- statement is INSERT INTO this table ... RETURNING the id. The clock keeps a
    -- long script from being copied once for each of its inserts.
    IF pg_trigger_depth() = 1 AND clock_timestamp() < statement_timestamp() + interval '10 ms' THEN
        query := rtrim(translate(lower(current_query() COLLATE "C"), E'(\n"', '  '), '; ');
        IF split_part(query, ' returning ', -1) IN ('id', '*', lower(TG_TABLE_NAME::text) || '.' || 'id')
            AND starts_with(query, 'insert into ') AND strpos(query, ';') = 0
            AND split_part(split_part(query, ' ', 3), '.', -1) = lower(TG_TABLE_NAME::text)
        THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        SELECT n.id INTO STRICT ids FROM gapless_new n;
    EXCEPTION
    WHEN too_many_rows THEN
        BEGIN
            SELECT CASE WHEN length(string_agg(shown, ',')) <= 8000 THEN string_agg(shown, ',')
                ELSE min(lo)::text || '-' || max(hi)::text END
            INTO ids
            FROM (
                SELECT min(id), max(id), min(id)::text || coalesce('-' || nullif(max(id), min(id))::text, '')
                FROM (
                    SELECT n.id::bigint, n.id::bigint - dense_rank() OVER (ORDER BY n.id) FROM gapless_new n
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
        RAISE INFO 'gapless 1 % %', TG_RELID, ids USING ERRCODE = 'GL001';
    END IF;
    RETURN NULL;
END
$$;

CREATE FUNCTION gapless.make_notifier(id name) RETURNS regproc
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    notifier text := 'gapless.inserted_' || encode(substr(sha256(convert_to(id, 'UTF8')), 1, 8), 'hex');
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %L', notifier, format($body$
DECLARE
    query text;
    ids text;
BEGIN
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
$_$;

CREATE FUNCTION gapless.measure(rel regclass) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET row_security TO 'off'
    AS $_$
DECLARE
    span bigint[];
BEGIN
    PERFORM set_config('gapless.truncating', '', true);
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RETURN true;
    END IF;
    EXECUTE format('SELECT ARRAY[min(t.%1$I), max(t.%1$I)]::bigint[] FROM %2$s t',
        (gapless.find_id(coalesce(pg_partition_root(rel), rel), NULL)).id, rel) INTO span;
    PERFORM set_config('gapless.truncating', span::text, true);
    RETURN span[1] IS NOT NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN true;
END
$_$;

CREATE FUNCTION gapless.new_generation(feed regclass, seen bigint) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
BEGIN
    IF has_table_privilege(caller, feed, 'SELECT') IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = format('a new generation of %s needs SELECT on it', feed);
    END IF;
    UPDATE gapless.feeds f SET generation = seen + 1 WHERE f.feed = new_generation.feed AND f.generation = seen;
END
$$;

CREATE FUNCTION gapless.truncated() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    root regclass := coalesce(pg_partition_root(TG_RELID), TG_RELID);
    span bigint[] := nullif(current_setting('gapless.truncating', true), '')::bigint[];
    seq regclass;
BEGIN
    IF span IS NULL THEN
        seq := (gapless.find_id(root, TG_ARGV[0])).seq;
        IF has_sequence_privilege(seq, 'SELECT') IS NOT TRUE THEN
            -- Nothing says which ids went, so everyone reloads.
            UPDATE gapless.feeds SET generation = generation + 1 WHERE feed = root;
            RETURN NULL;
        END IF;
        EXECUTE format($sql$
            SELECT ARRAY[seqmin, last_value - (NOT is_called)::integer] FROM %s, pg_sequence
            WHERE seqrelid = $1 AND (is_called OR last_value > seqmin)
        $sql$, seq) INTO span USING seq;
    END IF;
    IF span IS NOT NULL THEN
        INSERT INTO gapless.pruned (feed, lo, hi, exact) VALUES (root, span[1], span[2], false);
        PERFORM gapless.fold(root, 1);
    END IF;
    RETURN NULL;
END
$_$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE gapless.feeds (
    feed regclass NOT NULL,
    generation bigint DEFAULT 0 NOT NULL,
    id_column name NOT NULL,
    id_sequence regclass
);

CREATE SEQUENCE gapless.last_fold
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE gapless.pruned (
    feed regclass NOT NULL,
    lo bigint NOT NULL,
    hi bigint NOT NULL,
    exact boolean NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL
);

ALTER TABLE ONLY gapless.pruned REPLICA IDENTITY FULL;

CREATE TABLE gapless.version (
    version integer NOT NULL
);

CREATE TABLE public.events (
    id bigint NOT NULL,
    item text DEFAULT 'tea'::text NOT NULL
);

CREATE SEQUENCE public.events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE public.events_id_seq OWNED BY public.events.id;

ALTER TABLE ONLY public.events ALTER COLUMN id SET DEFAULT nextval('public.events_id_seq'::regclass);

INSERT INTO gapless.feeds VALUES ('public.events', 0, 'id', 'public.events_id_seq');

INSERT INTO gapless.pruned VALUES ('public.events', 1, 2, true, '911');
INSERT INTO gapless.pruned VALUES ('public.events', 3, 4, true, '912');
INSERT INTO gapless.pruned VALUES ('public.events', 7, 7, true, '913');

INSERT INTO gapless.version VALUES (1);

INSERT INTO public.events VALUES (5, 'tea');
INSERT INTO public.events VALUES (6, 'tea');
INSERT INTO public.events VALUES (8, 'tea');
INSERT INTO public.events VALUES (9, 'tea');
INSERT INTO public.events VALUES (10, 'tea');
INSERT INTO public.events VALUES (11, 'tea');
INSERT INTO public.events VALUES (12, 'tea');

SELECT pg_catalog.setval('gapless.last_fold', 1, false);

SELECT pg_catalog.setval('public.events_id_seq', 12, true);

ALTER TABLE ONLY gapless.feeds
    ADD CONSTRAINT feeds_pkey PRIMARY KEY (feed);

ALTER TABLE ONLY gapless.version
    ADD CONSTRAINT version_pkey PRIMARY KEY (version);

ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);

CREATE INDEX pruned_by_id ON gapless.pruned USING btree (feed, hi);

CREATE INDEX pruned_by_xid ON gapless.pruned USING btree (feed, xid);

CREATE TRIGGER gapless_deleted AFTER DELETE ON public.events REFERENCING OLD TABLE AS gapless_old FOR EACH STATEMENT EXECUTE FUNCTION gapless.deleted('id');

ALTER TABLE public.events ENABLE ALWAYS TRIGGER gapless_deleted;

CREATE TRIGGER gapless_inserted AFTER INSERT ON public.events REFERENCING NEW TABLE AS gapless_new FOR EACH STATEMENT WHEN ((current_setting('gapless.notices'::text, true) = 'on'::text)) EXECUTE FUNCTION gapless.inserted_a56145270ce6b3be();

CREATE TRIGGER gapless_truncated BEFORE TRUNCATE ON public.events FOR EACH STATEMENT WHEN (gapless.measure('public.events'::regclass)) EXECUTE FUNCTION gapless.truncated('id');

ALTER TABLE public.events ENABLE ALWAYS TRIGGER gapless_truncated;

GRANT USAGE ON SCHEMA gapless TO PUBLIC;

REVOKE ALL ON PROCEDURE gapless.attach(IN root regclass, IN id name, IN patience text) FROM PUBLIC;

REVOKE ALL ON FUNCTION gapless.deleted() FROM PUBLIC;

REVOKE ALL ON FUNCTION gapless.fold(root regclass, written bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION gapless.make_notifier(id name) FROM PUBLIC;

REVOKE ALL ON FUNCTION gapless.truncated() FROM PUBLIC;

GRANT SELECT ON TABLE gapless.feeds TO PUBLIC;

GRANT SELECT ON SEQUENCE gapless.last_fold TO PUBLIC;

GRANT SELECT ON TABLE gapless.pruned TO PUBLIC;

GRANT SELECT ON TABLE gapless.version TO PUBLIC;
