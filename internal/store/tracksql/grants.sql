-- Takes back what default privileges have given to others. kind is TABLE or FUNCTION.
CREATE OR REPLACE PROCEDURE gapless.make_private(kind text, name text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    role text;
BEGIN
    FOR role IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM (
            SELECT relowner, relacl FROM pg_class WHERE oid = CASE kind WHEN 'TABLE' THEN to_regclass(name) END
            UNION ALL SELECT proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc WHERE oid = CASE kind WHEN 'FUNCTION' THEN to_regprocedure(name) END
        ) object (owner, acl), aclexplode(acl) WHERE grantee <> owner
    LOOP
        EXECUTE format('REVOKE ALL ON %s %s FROM %s CASCADE', kind, name, role);
    END LOOP;
END
$$;

-- Lets the owner of each tracked table log its changes, and nobody else.
CREATE OR REPLACE PROCEDURE gapless.grant_to_owners()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Like the catalog, these hold no row of any table. lastval() needs the right to the sequence.
    common constant text := 'GRANT SELECT ON gapless.tracking, gapless.tracked, gapless.partitions, gapless.lastval_echo TO %1$s;
        GRANT USAGE ON TYPE gapless.layout, gapless.tracked TO %1$s;
        GRANT EXECUTE ON FUNCTION gapless.layout_of, gapless.image, gapless.events_query, gapless.is_ours, gapless.has_key, gapless.corrected_query,
            gapless.entry, gapless.may_log, gapless.outline, gapless.variants, gapless.fitting_variant, gapless.last_value, gapless.list_partition,
            gapless.log_statement, gapless.wanted_triggers, gapless.tree, gapless.wrong_triggers, gapless.is_unpinned TO %1$s';
    rel regclass;
    owner regrole;
BEGIN
    FOREACH rel IN ARRAY '{gapless.tracking, gapless.tracked, gapless.partitions, gapless.granted, gapless.lastval_echo}'::regclass[] LOOP
        CALL gapless.make_private('TABLE', rel::text);
    END LOOP;
    CALL gapless.make_private('FUNCTION', 'gapless.log_loss(jsonb)');
    EXECUTE format(common, 'PUBLIC');
    GRANT EXECUTE ON FUNCTION gapless.mend TO PUBLIC;

    -- An owner gets everything by name, so that a REVOKE from PUBLIC does not touch its writes.
    FOR rel, owner IN
        SELECT DISTINCT t.feed, p.proowner FROM gapless.tracked t JOIN pg_proc p ON p.oid = to_regproc(format('gapless.log_%s_row', t.number))
        WHERE pg_relation_filenode(t.feed) IS NOT NULL
    LOOP
        EXECUTE format(common, owner);
        EXECUTE format('GRANT INSERT ON %1$s TO %2$s; GRANT INSERT, DELETE ON gapless.partitions TO %2$s;
            GRANT UPDATE ON gapless.lastval_echo TO %2$s; GRANT EXECUTE ON FUNCTION gapless.log_loss TO %2$s', rel, owner);
        -- Any GRANT on the schema can make subscribers reload.
        IF NOT EXISTS (SELECT FROM pg_namespace, aclexplode(nspacl) WHERE nspname = 'gapless' AND grantee = owner AND privilege_type = 'USAGE') THEN
            EXECUTE format('GRANT USAGE ON SCHEMA gapless TO %s', owner);
        END IF;
    END LOOP;
END
$$;

-- Lets a sidecar's role read a feed's tables.
CREATE OR REPLACE PROCEDURE gapless.grant_tables(changes regclass, sidecar regrole)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lacking record;
BEGIN
    FOR lacking IN SELECT t.rel, c.relnamespace::regnamespace AS schema FROM gapless.tracked t JOIN pg_class c ON c.oid = t.rel WHERE t.feed = changes LOOP
        IF NOT has_schema_privilege(sidecar, lacking.schema, 'USAGE') THEN
            EXECUTE format('GRANT USAGE ON SCHEMA %s TO %s', lacking.schema, sidecar);
        END IF;
        IF NOT has_table_privilege(sidecar, lacking.rel, 'SELECT') THEN
            EXECUTE format('GRANT SELECT ON %s TO %s', lacking.rel, sidecar);
            INSERT INTO gapless.granted VALUES (lacking.rel, sidecar) ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;
END
$$;

-- Lets it read the feed too, prune it, and keep its consumers.
CREATE OR REPLACE PROCEDURE gapless.grant_to_reader(changes regclass, sidecar regrole)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('GRANT SELECT, DELETE ON %s TO %3$s; GRANT SELECT ON %2$s TO %3$s', changes, pg_get_serial_sequence(changes::text, 'id'), sidecar);
    EXECUTE format('GRANT INSERT, UPDATE, DELETE ON gapless.consumers TO %s', sidecar);
    CALL gapless.grant_tables(changes, sidecar);
END
$$;
