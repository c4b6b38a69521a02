-- Finds a feed's id column and its sequence, whatever they are called by now.
-- A column with no sequence of its own is known only by its name, and seq is null.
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
      AND (s.oid IS NOT NULL AND known_seq IS NOT NULL OR a.attname = known_column)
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
        -- Nothing says which ids went, so everyone reloads.
        UPDATE gapless.feeds SET generation = generation + 1 WHERE feed = root;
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
