-- What the catalog has on the tables of the change table $1, all from one snapshot. A sidecar runs this.
WITH RECURSIVE entry AS MATERIALIZED (
    SELECT t AS whole, t.*, c.oid IS NOT NULL AS present, c.relowner,
           (SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname) WHERE c.oid IS NOT NULL) AS name_now, parse_ident(t.place) AS first_name
    FROM gapless.tracked t LEFT JOIN pg_class c ON c.oid = t.rel WHERE t.feed = $1::oid
), part AS (
    SELECT number, rel::oid AS oid, NULL::xid AS joined, false AS leaving FROM entry
    UNION ALL SELECT number, inhrelid, i.xmin, inhdetachpending FROM part, LATERAL (SELECT xmin, * FROM pg_inherits WHERE inhparent = part.oid OFFSET 0) i
), own_type AS (
    -- The users' own types in the columns. To alter one can change rows.
    SELECT number, atttypid AS oid FROM entry, LATERAL (SELECT atttypid FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND atttypid >= 16384 OFFSET 0) a
    UNION SELECT number, inner_type FROM own_type, LATERAL (
        SELECT unnest(ARRAY[typelem, typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
            || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)))
        FROM pg_type t WHERE t.oid = own_type.oid) i (inner_type)
    WHERE inner_type >= 16384
), shape AS (
    SELECT number, rel::oid AS oid FROM entry
    UNION ALL SELECT number, (SELECT typrelid FROM pg_type WHERE oid = own_type.oid) FROM own_type
), fact AS (
    -- Whatever is listed here makes subscribers reload when it changes.
    SELECT number, format('entry %s %s', label, present) AS fact FROM entry
    -- While an owner may not use our schema, its trigger cannot even say that it has lost a change.
    UNION ALL SELECT number, format('schema %s', n.xmin) FROM entry, pg_namespace n WHERE nspname = 'gapless' AND NOT pg_has_role(relowner, nspowner, 'USAGE')
    UNION ALL SELECT number, format('key %s', (SELECT oid FROM pg_constraint WHERE conrelid = rel AND contype = 'p')) FROM entry
    UNION ALL SELECT number, format('columns %s %s', oid, ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = shape.oid AND attnum > 0 ORDER BY attnum)) FROM shape
    UNION ALL SELECT number, format('labels %s %s', oid, ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = own_type.oid ORDER BY oid)) FROM own_type
    -- A trigger counts unless it came with a new partition, and is as it was then.
    UNION ALL SELECT number, format('trigger %s %s', t.oid, t.xmin) FROM part, LATERAL (
        SELECT oid, xmin, cmin FROM pg_trigger
        WHERE tgrelid = part.oid AND starts_with(tgname, format('gapless_%s_', number)) AND tgname NOT LIKE '%emptied' OFFSET 0) t
    WHERE joined IS NULL OR NOT EXISTS (SELECT FROM pg_depend d WHERE classid = 'pg_trigger'::regclass AND objid = t.oid
        AND d.xmin = t.xmin AND d.xmin = joined AND d.cmin::text::bigint >= t.cmin::text::bigint)
    -- A partition counts if it was attached, perhaps with rows. That rewrites all its columns' entries but the system's.
    UNION ALL SELECT number, format('attached %s %s %s', oid, joined, (SELECT relfilenode FROM pg_class WHERE oid = part.oid)) FROM part
    WHERE joined IS NOT NULL AND (leaving OR NOT EXISTS (
        SELECT FROM pg_attribute a, pg_attribute system
        WHERE a.attrelid = part.oid AND a.attnum > 0 AND system.attrelid = part.oid AND system.attnum = -1 AND a.xmin = system.xmin AND a.cmin = system.cmin))
    UNION ALL SELECT number, format('gone %s %s', oid, file) FROM (
        SELECT number, part, file FROM gapless.partitions WHERE number IN (SELECT number FROM entry)
        EXCEPT SELECT number, oid, (SELECT relfilenode FROM pg_class WHERE oid = part.oid) FROM part) gone (number, oid, file)
), described AS (
    SELECT jsonb_build_object(
        'name', label, 'table', name_now, 'problem', layout.problem, 'fix', layout.fix, 'lineage', lineage, 'scope', quote_ident(layout.scope),
        'key', ARRAY(SELECT quote_ident(name) FROM unnest(layout.keys) name),
        'shown', (SELECT array_agg(quote_ident(name)) FROM unnest(layout.shown) name),
        'excluded', ARRAY(SELECT quote_ident(name) FROM unnest(layout.hidden) name),
        'successor', (SELECT place FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relname = first_name[2]::name AND nspname = first_name[1]::name AND c.oid <> rel AND relkind IN ('r', 'p')),
        'off', triggers.off, 'odd', triggers.odd,
        'renamed', name_now <> place,
        'unpinned', gapless.is_unpinned(whole, layout),
        'denied', CASE WHEN NOT gapless.may_log(pg_get_userbyid(logger.proowner), feed) THEN logger.proowner::regrole END,
        'altered', (logger.proowner = relowner AND strpos(logger.prosrc, md5(layout::text)) > 0) IS NOT TRUE) AS one
    FROM entry LEFT JOIN pg_proc logger ON logger.oid = to_regproc(format('gapless.log_%s_row', entry.number))
    JOIN (SELECT number, md5(string_agg(fact, ',' ORDER BY fact COLLATE "C")) FROM fact GROUP BY number) facts (number, lineage) USING (number),
         gapless.layout_of(rel, choices) layout, LATERAL (
            SELECT array_agg(name) FILTER (WHERE off), array_agg(name) FILTER (WHERE NOT off)
            FROM (SELECT format('%s on %s', w.name, w.rel), state IS NULL OR state = 'D' OR state = 'R' FROM gapless.wrong_triggers(whole) w) wrong (name, off)
         ) triggers (off, odd)
), watched AS (
    SELECT (SELECT jsonb_agg(one) FROM described) AS tables,
           ARRAY(SELECT oid FROM part ORDER BY 1) AS relations, ARRAY(SELECT oid FROM shape WHERE oid <> 0 ORDER BY 1) AS shapes,
           ARRAY(SELECT oid FROM own_type ORDER BY 1) AS types,
           -- A table that has left its name may get a successor.
           ARRAY(SELECT first_name[2] FROM entry WHERE name_now IS DISTINCT FROM place ORDER BY 1) AS places
)
