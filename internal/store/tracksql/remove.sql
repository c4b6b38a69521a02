DO $$
DECLARE
    ours constant text := '^(layout_of|image|sole_query|events_query|is_ours|has_key|corrected_query|entry|outline|variants|fitting_variant|last_value|log_loss|list_partition'
        '|log_statement|logger_body|make_logger|wanted_triggers|tree|wrong_triggers|lock_tables|drop_entry|start_over|make_feed|choose|make_triggers'
        '|track|make_private|grant_to_owners|grant_tables|grant_to_reader|may_log|enable_triggers|make_loggers|is_unpinned|is_astray|mend)$';
    request constant jsonb := current_setting('gapless.untracking');
    changes regclass;
    leaving record;
    numbers integer[];
    routine regprocedure;
BEGIN
    IF to_regclass('gapless.tracking') IS NULL THEN
        RETURN;
    END IF;
    changes := (SELECT min(feed)::regclass FROM gapless.tracked WHERE feed = to_regclass(format('gapless.%I', request ->> 'feed')));
    -- The tables of a change table that has been dropped go too.
    numbers := ARRAY(SELECT number FROM gapless.tracked t WHERE pg_relation_filenode(t.feed) IS NULL OR t.feed = changes
        AND (request -> 'labels' ? t.label OR t.rel IN (SELECT to_regclass(name) FROM jsonb_array_elements_text(request -> 'tables') name)));
    IF cardinality(numbers) = 0 THEN
        RETURN;
    END IF;
    EXECUTE format('CALL gapless.lock_tables(%L, %L, %L)',
        ARRAY(SELECT rel FROM gapless.tracked WHERE number = ANY (numbers)) || changes, 'ACCESS EXCLUSIVE', current_setting('lock_timeout'));
    FOR leaving IN SELECT t FROM gapless.tracked t WHERE number = ANY (numbers) LOOP
        CALL gapless.drop_entry(leaving.t);
    END LOOP;
    IF changes IN (SELECT feed FROM gapless.tracked) THEN
        CALL gapless.start_over(changes);
    ELSIF changes IS NOT NULL THEN
        EXECUTE format('DROP TABLE %s', changes);
    END IF;
    IF EXISTS (SELECT FROM gapless.tracked) THEN
        RETURN;
    END IF;

    FOR routine IN SELECT oid FROM pg_proc WHERE pronamespace = 'gapless'::regnamespace AND proname ~ ours LOOP
        EXECUTE format('DROP ROUTINE %s', routine);
    END LOOP;
    DROP TABLE gapless.tracking, gapless.tracked, gapless.partitions, gapless.granted;
    DROP TYPE gapless.layout;
    DROP SEQUENCE gapless.lastval_echo;
END
$$;
