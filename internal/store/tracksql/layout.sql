-- The gapless.layout of the table target, under the choices in chosen. A transaction can write to a
-- table that was altered after its snapshot, so columns come from functions that ignore the snapshot.
WITH attribute AS (
    SELECT number, name,
           excluded @> jsonb_build_array(jsonb_build_object('name', name))
               OR numbered AND excluded @> jsonb_build_array(jsonb_build_object('number', number)) AS excluded,
           numbered AND number = (scope ->> 'number')::integer AS numbered_scope, name = scope ->> 'name' AS named_scope
    FROM (SELECT chosen -> 'excluded', chosen -> 'scope', (chosen ->> 'oid')::oid = target) choices (excluded, scope, numbered),
         LATERAL (
             SELECT n::smallint, (pg_identify_object_as_address('pg_class'::regclass, target, n)).object_names[3]
             FROM generate_series(1, (SELECT relnatts FROM pg_class WHERE oid = target) + 100) n
             WHERE has_column_privilege(target, n::smallint, 'SELECT') IS NOT NULL OFFSET 0
         ) live (number, name)
), key AS (
    SELECT array_agg(a.name ORDER BY k.n) AS names,
           array_agg((SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
                      FROM pg_opclass class, pg_amop, pg_operator operator
                      WHERE class.oid = k.class AND amopfamily = opcfamily AND amoplefttype = opcintype
                        AND amoprighttype = opcintype AND amopstrategy = 3 AND operator.oid = amopopr) ORDER BY k.n) AS equals,
           bool_and(indimmediate) AS immediate, min(a.name) FILTER (WHERE a.excluded) AS excluded,
           (SELECT conname FROM pg_constraint WHERE conrelid = target AND contype = 'p') AS constraint_name
    FROM pg_index, unnest(indkey::smallint[], indclass::oid[]) WITH ORDINALITY k (number, class, n), attribute a
    WHERE indrelid = target AND indisprimary AND k.n <= indnkeyatts AND a.number = k.number AND pg_get_indexdef(indexrelid) IS NOT NULL
), scope AS (
    SELECT name, excluded FROM attribute WHERE numbered_scope OR named_scope ORDER BY numbered_scope IS TRUE DESC LIMIT 1
)
SELECT key.names, key.equals, scope.name,
       CASE WHEN EXISTS (SELECT FROM attribute WHERE excluded) THEN ARRAY(SELECT name FROM attribute WHERE NOT excluded ORDER BY number) END,
       (SELECT array_agg(name ORDER BY number) FROM attribute WHERE excluded),
       fault[1], fault[2]
FROM pg_class c CROSS JOIN key LEFT JOIN scope ON true,
     format('%s.%I', c.relnamespace::regnamespace, c.relname) rel,
     LATERAL (SELECT CASE WHEN c.relkind = 'p' THEN (
        SELECT min(format('%s.%I', relnamespace::regnamespace, relname)) FROM pg_class
        WHERE relpersistence <> 'p' AND relkind = 'r' AND relispartition AND pg_partition_root(oid) = c.oid
     ) WHEN c.relpersistence <> 'p' THEN rel END OFFSET 0) lossy (unlogged),
     LATERAL (SELECT CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN ARRAY[
            format('%s is not a table, so no trigger sees its rows change', rel),
            'track the tables that its rows come from']
        WHEN c.relnamespace::regnamespace::text IN ('gapless', 'pg_catalog', 'information_schema') THEN ARRAY[
            format('%s is not one of the application''s tables', rel),
            'leave it out']
        WHEN c.relispartition THEN ARRAY[
            format('%s is a partition', rel),
            format('track its root table, %s', pg_partition_root(c.oid))]
        WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid UNION ALL SELECT FROM pg_inherits WHERE inhrelid = c.oid) THEN ARRAY[
            format('%s uses table inheritance, where a primary key does not span the tables', rel),
            'use declarative partitions, or end the inheritance with ALTER TABLE ... NO INHERIT']
        WHEN unlogged IS NOT NULL THEN ARRAY[
            format('%s is unlogged, so a crash empties it and fires no trigger', unlogged),
            format('run ALTER TABLE %s SET LOGGED', unlogged)]
        WHEN key.names IS NULL THEN ARRAY[
            format('%s has no primary key', rel),
            format('give it one, such as with ALTER TABLE %s ADD COLUMN row_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY', rel)]
        WHEN NOT key.immediate THEN ARRAY[
            format('the primary key of %s is deferrable, so two rows can have one key for a while', rel),
            format('run ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I PRIMARY KEY (%s)', rel, key.constraint_name,
                (SELECT string_agg(quote_ident(name), ', ') FROM unnest(key.names) name))]
        WHEN c.relrowsecurity AND c.relforcerowsecurity AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = c.relowner) THEN ARRAY[
            format('row-level security on %s binds its owner %s, so a policy could hide rows from the trigger', rel, c.relowner::regrole),
            format('run ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', rel)]
        WHEN key.excluded IS NOT NULL THEN ARRAY[
            format('column %I of %s is excluded, but it is part of the primary key, which every event needs', key.excluded, rel),
            'do not exclude it']
        WHEN scope.excluded THEN ARRAY[
            format('column %I of %s is excluded, but it is the scope, which every event shows', scope.name, rel),
            'do not exclude it']
        WHEN scope.name IS NULL AND chosen -> 'scope' ? 'number' THEN ARRAY[
            format('%s has lost its scope column %I, so its rows would reach every reader', rel, chosen -> 'scope' ->> 'name'),
            'run gapless track on it with another --scope, or with --remove and then with none']
        WHEN (chosen ->> 'oid')::oid <> target AND EXISTS (
            SELECT FROM jsonb_array_elements(chosen -> 'excluded') e WHERE e ->> 'name' NOT IN (SELECT name FROM attribute)) THEN ARRAY[
            format('%s was restored or replaced, and lacks a column that was excluded, which may have been renamed', rel),
            'run gapless track on it with --remove, and then with each --exclude that it needs']
     END OFFSET 0) faults (fault)
WHERE c.oid = target
