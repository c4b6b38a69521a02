-- The body of a table's trigger function, for its statement triggers or for its row triggers.
CREATE OR REPLACE FUNCTION gapless.logger_body(entry gapless.tracked, per_row boolean) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    layout constant gapless.layout := gapless.layout_of(entry.rel, entry.choices);
    variants constant gapless.layout[] := gapless.variants(layout);
    old_row constant text := CASE WHEN per_row THEN 'OLD' END;
    new_row constant text := CASE WHEN per_row THEN 'NEW' END;
    copy constant jsonb := to_jsonb(entry) || jsonb_build_object('feed', entry.feed::oid::text, 'rel', entry.rel::oid::text);
    partitioned constant boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = entry.rel);
    applies text := format('TG_RELID = %L::regclass', entry.rel);
    row_check text := '';
    branches text;
BEGIN
    IF partitioned THEN
        applies := format($sql$pg_partition_root(TG_RELID) = %L::regclass AND EXISTS (
            SELECT FROM gapless.partitions p WHERE p.number = %s AND p.part = TG_RELID AND p.file = pg_relation_filenode(TG_RELID))$sql$, entry.rel, entry.number);
    END IF;
    IF per_row THEN
        row_check := format($sql$
            -- Every row of a statement but its first is doubted, and most are cleared by a quick look.
            IF trusted THEN
            ELSIF TG_OP = 'DELETE' THEN trusted := NOT EXISTS (SELECT FROM %1$s r WHERE %2$s);
            ELSIF NEW.xmax = '0' THEN trusted := true;
            ELSE trusted := EXISTS (SELECT FROM %1$s r WHERE %3$s AND r.ctid = NEW.ctid);
            END IF;$sql$, entry.rel,
            gapless.has_key(layout, ARRAY(SELECT 'OLD.' || quote_ident(name) FROM unnest(layout.keys) name)),
            gapless.has_key(layout, ARRAY(SELECT 'NEW.' || quote_ident(name) FROM unnest(layout.keys) name)));
    END IF;
    SELECT string_agg(format($sql$
            WHEN %L THEN
                IF trusted THEN
                    %s INTO sole_op, sole_key, sole_scope, sole_data;
                END IF;
                IF trusted AND (sole_op IS NOT NULL OR NOT FOUND) THEN
                ELSIF %s THEN
                    large := true;
                ELSIF doubted THEN
                    SELECT array_agg(e.op), array_agg(e.key), array_agg(e.scope), array_agg(e.data) INTO ops, keys, scopes, images FROM (%s) e;
                ELSE
                    SELECT array_agg(e.op), array_agg(e.key), array_agg(e.scope), array_agg(e.data) INTO ops, keys, scopes, images FROM (%s) e;
                END IF;$sql$, op || n, gapless.sole_query(variants[n], op, old_row, new_row),
        CASE WHEN per_row THEN 'false' ELSE format('EXISTS (SELECT FROM gapless_%s OFFSET 1000)', CASE op WHEN 'DELETE' THEN 'old' ELSE 'new' END) END,
        gapless.corrected_query(entry.rel, variants[n], own), own), '')
    INTO branches
    FROM generate_subscripts(variants, 1) n, unnest('{UPDATE,INSERT,DELETE}'::text[]) op, gapless.events_query(variants[n], op, old_row, new_row, true) own;

    RETURN format($body$
#variable_conflict use_column
DECLARE
    this_statement constant text := statement_timestamp()::text;
    -- Only an earlier firing for the same statement of the client's can have logged a later change.
    doubted constant boolean := current_setting('gapless.logged_%1$s', true) IS NOT DISTINCT FROM this_statement;
    trusted boolean := NOT doubted;
    -- A large statement's events are not gathered in memory.
    large boolean := false;
    done boolean := false;
    branch text;
    -- A type from the schema gapless would fail the write of an owner who has lost the right to that schema.
    sole_op text; sole_key json; sole_scope text; sole_data json;
    ops text[]; keys json[]; scopes text[]; images json[];
    own_lastval bigint;
    fallback text;
BEGIN
    -- Whatever can fail happens in this block. It writes nothing, so it takes no subtransaction id.
    BEGIN
        branch := TG_OP || gapless.fitting_variant(%2$L, %3$L, %4$L, %11$L, %5$L)::text;
        IF branch IS NULL OR TG_OP = 'TRUNCATE' THEN
        ELSIF %6$s THEN%7$s
            CASE branch%8$s
            END CASE;
            done := NOT large;
            own_lastval := lastval();
        END IF;
    EXCEPTION
        WHEN transaction_rollback THEN RAISE;
        WHEN OTHERS THEN
    END;

    IF NOT done THEN
        BEGIN
            own_lastval := gapless.last_value();
            fallback := gapless.log_statement(gapless.entry(%2$L), TG_RELID, TG_OP, TG_LEVEL, doubted);
            IF fallback IS NULL THEN
                RETURN NULL;
            END IF;
            EXECUTE fallback USING OLD, NEW;
        EXCEPTION
            WHEN transaction_rollback THEN RAISE;
            WHEN OTHERS THEN
                -- Sidecars refuse the feed meanwhile, and the grant that ends this makes subscribers reload.
                IF has_schema_privilege(to_regnamespace('gapless'), 'USAGE') IS NOT TRUE THEN
                    RETURN NULL;
                END IF;
                PERFORM gapless.log_loss(%2$L);
                IF NOT has_sequence_privilege('gapless.lastval_echo', 'UPDATE') THEN
                    RETURN NULL;
                END IF;
        END;
    ELSIF sole_op <> '' THEN
        INSERT INTO %4$s ("table", shared, op, key, scope, data) VALUES (%9$L, %10$L, sole_op, sole_key, sole_scope, sole_data);
    ELSIF ops IS NOT NULL THEN
        INSERT INTO %4$s ("table", shared, op, key, scope, data) SELECT %9$L, %10$L, e.* FROM unnest(ops, keys, scopes, images) e;
    ELSE
        RETURN NULL;
    END IF;
    fallback := set_config('gapless.logged_%1$s', this_statement, true);
    -- The proxy takes this notice out. It learns the id, and that the transaction has written, even by a SELECT.
    IF current_setting('gapless.notices', true) = 'on' THEN
        RAISE INFO 'gapless 1 %12$s %%', coalesce(gapless.last_value()::text, '') USING ERRCODE = 'GL001';
        -- A sidecar waits for this lock, to read the moment that the transaction ends. It is only tried.
        BEGIN
            fallback := pg_try_advisory_xact_lock(1734439020, pg_backend_pid())::text;
        EXCEPTION WHEN OTHERS THEN
        END;
    END IF;
    IF own_lastval IS NOT NULL THEN
        own_lastval := nextval('gapless.lastval_echo') & setval('gapless.lastval_echo', own_lastval);
    END IF;
    RETURN NULL;
END
$body$, entry.number, copy, entry.rel, entry.feed, ARRAY(SELECT md5(v::text) FROM unnest(variants) v), applies, row_check, branches, entry.label, layout.scope IS NULL,
    gapless.outline(entry.rel, entry.feed), entry.feed::oid);
END
$$;

-- Makes or renews one trigger function. It belongs to the table's owner, since rendering a row can
-- run that owner's code. Its settings make every writer's events look alike, and keep its plans quick.
CREATE OR REPLACE PROCEDURE gapless.make_logger(entry gapless.tracked, per_row boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    logger constant text := format('gapless.log_%s%s()', entry.number, CASE WHEN per_row THEN '_row' END);
    body constant text := gapless.logger_body(entry, per_row);
    owner constant regrole := (SELECT relowner FROM pg_class WHERE oid = entry.rel);
    -- A new owner must be able to create in the schema, unless a superuser hands the function over.
    lends constant boolean := NOT has_schema_privilege(owner, 'gapless', 'CREATE') AND NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
        AND NOT EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure(logger) AND proowner = owner);
BEGIN
    IF EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure(logger) AND prosrc = body AND proowner = owner) THEN
        RETURN;
    END IF;
    EXECUTE format($sql$CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
        SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET enable_seqscan = off
        SET "TimeZone" = 'UTC' SET "DateStyle" = 'ISO, MDY' SET "IntervalStyle" = postgres
        SET extra_float_digits = 1 SET bytea_output = hex SET lc_monetary = 'C' AS %L$sql$, logger, body);
    IF lends THEN
        EXECUTE format('GRANT CREATE ON SCHEMA gapless TO %s', owner);
    END IF;
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', logger, owner);
    IF lends THEN
        EXECUTE format('REVOKE CREATE ON SCHEMA gapless FROM %s', owner);
    END IF;
    CALL gapless.make_private('FUNCTION', logger);
    -- Whoever makes a partition needs this right. The function logs nothing for any other table.
    IF (SELECT relkind = 'p' FROM pg_class WHERE oid = entry.rel) THEN
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', logger);
    END IF;
END
$$;

-- A partitioned table has only row triggers.
CREATE OR REPLACE PROCEDURE gapless.make_loggers(entry gapless.tracked)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CALL gapless.make_logger(entry, true);
    IF (SELECT relkind = 'r' FROM pg_class WHERE oid = entry.rel) THEN
        CALL gapless.make_logger(entry, false);
    END IF;
END
$$;
