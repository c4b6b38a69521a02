BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL client_encoding = 'UTF8';
SET LOCAL client_min_messages = warning;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL lock_timeout = '1min';

DO $$
BEGIN
    -- One setup at a time. The key is "gapless" in ASCII, then 1.
    PERFORM pg_advisory_xact_lock(x'6761706c65737301'::bigint);
    IF to_regclass('gapless.version') IS NOT NULL THEN
        IF (SELECT max(version) FROM gapless.version) > 1 THEN
            RAISE 'the gapless schema has version %, and this release knows only version 1; use a newer gapless',
                (SELECT max(version) FROM gapless.version);
        END IF;
    END IF;
END
$$;

DO $$
BEGIN
    IF to_regclass('gapless.version') IS NOT NULL THEN
        RETURN;
    END IF;
    -- IF NOT EXISTS would demand CREATE on the database even for a schema made in advance.
    IF to_regnamespace('gapless') IS NULL THEN
        CREATE SCHEMA gapless;
    END IF;

    CREATE TABLE gapless.version (version integer PRIMARY KEY);
    INSERT INTO gapless.version VALUES (1);

    CREATE TABLE gapless.feeds (
        feed        regclass PRIMARY KEY,
        generation  bigint NOT NULL DEFAULT 0,
        -- Either one finds the id column after the other has changed.
        id_column   name NOT NULL,
        id_sequence regclass
    );

    CREATE TABLE gapless.pruned (
        feed  regclass NOT NULL,
        lo    bigint NOT NULL,
        hi    bigint NOT NULL,
        -- True: this transaction deleted a row at every id from lo to hi.
        -- False: rows somewhere in that span were removed.
        exact boolean NOT NULL,
        xid   xid8 NOT NULL DEFAULT pg_current_xact_id()
    );
    CREATE INDEX pruned_by_id ON gapless.pruned (feed, hi);
    CREATE INDEX pruned_by_xid ON gapless.pruned (feed, xid);
    -- Without this, a publication FOR ALL TABLES would make a fold fail.
    ALTER TABLE gapless.pruned REPLICA IDENTITY FULL;

    -- Not a counter: it holds the last transaction to fold, where no snapshot hides it.
    CREATE SEQUENCE gapless.last_fold;
END
$$;

-- Finds a feed's id column and its sequence, whatever they are called by now.
-- The hint serves a transaction whose snapshot is older than the feed's setup.
CREATE OR REPLACE FUNCTION gapless.find_id(root regclass, hint name, OUT id text, OUT seq regclass)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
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

-- Keeps a feed's 10,000 highest records and folds the rest into one span. It
-- never waits: when it cannot fold now, a later call does.
CREATE OR REPLACE FUNCTION gapless.fold(root regclass, written bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
$$;

CREATE OR REPLACE FUNCTION gapless.deleted() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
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
$$;

-- The WHEN clause of the TRUNCATE trigger: is there anything to record? It leaves
-- the lowest and highest id in a setting, or '' if it cannot see every row.
-- Planning a query on a table can run its owner's code, so this part runs with
-- the caller's rights.
CREATE OR REPLACE FUNCTION gapless.measure(rel regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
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
$$;

CREATE OR REPLACE FUNCTION gapless.truncated() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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
$$;

-- Makes every subscriber reload. Sidecars that saw the same fault add one between them.
CREATE OR REPLACE FUNCTION gapless.new_generation(feed regclass, seen bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
BEGIN
    IF has_table_privilege(caller, feed, 'SELECT') IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = format('a new generation of %s needs SELECT on it', feed);
    END IF;
    UPDATE gapless.feeds f SET generation = seen + 1 WHERE f.feed = new_generation.feed AND f.generation = seen;
END
$$;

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

DO $$
DECLARE
    granted record;
BEGIN
    -- Forget tables that have been dropped.
    DELETE FROM gapless.feeds WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = feed);
    DELETE FROM gapless.pruned WHERE feed NOT IN (SELECT feed FROM gapless.feeds);

    -- Default privileges may have given others more than they need.
    FOR granted IN
        SELECT DISTINCT kind, name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM (
            SELECT 'TABLE', oid::regclass::text, relowner, relacl FROM pg_class
            WHERE oid = ANY ('{gapless.version, gapless.feeds, gapless.pruned, gapless.last_fold}'::regclass[])
            UNION ALL
            SELECT 'ROUTINE', oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
            WHERE pronamespace = 'gapless'::regnamespace
              AND proname ~ '^(fold|deleted|truncated|make_notifier|attach)$'
        ) objects (kind, name, owner, acl), aclexplode(acl)
        WHERE grantee <> owner AND (grantee <> 0 OR privilege_type <> 'SELECT')
    LOOP
        EXECUTE format('REVOKE ALL ON %s %s FROM %s CASCADE', granted.kind, granted.name, granted.role);
    END LOOP;
END
$$;

GRANT USAGE ON SCHEMA gapless TO PUBLIC;
GRANT SELECT ON gapless.version, gapless.feeds, gapless.pruned, gapless.last_fold TO PUBLIC;
GRANT EXECUTE ON FUNCTION gapless.find_id, gapless.measure, gapless.new_generation TO PUBLIC;

CALL gapless.attach(E'public.events', (parse_ident(E'id'))[1], '500ms');

COMMIT;
