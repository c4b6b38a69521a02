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

    -- Any GRANT on the schema can make the subscribers of tracked tables reload.
    IF NOT has_schema_privilege('public', 'gapless', 'USAGE') THEN
        GRANT USAGE ON SCHEMA gapless TO PUBLIC;
    END IF;
END
$$;

GRANT SELECT ON gapless.version, gapless.feeds, gapless.pruned, gapless.last_fold TO PUBLIC;
GRANT EXECUTE ON FUNCTION gapless.find_id, gapless.measure, gapless.new_generation TO PUBLIC;
