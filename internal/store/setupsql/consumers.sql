-- Revision 3.
DO $$
DECLARE
    role text;
BEGIN
    UPDATE gapless.version SET revision = 3 WHERE revision < 3;
    IF to_regclass('gapless.consumers') IS NOT NULL THEN
        RETURN;
    END IF;
    CREATE TABLE gapless.consumers (
        -- The feed's table, by its full name when last held and by OID. Either finds the
        -- consumer, so that neither a rename nor a new table makes it start over unawares.
        place      text NOT NULL,
        feed       regclass NOT NULL,
        name       text NOT NULL,
        -- redis, nats or webhook; empty for a consumer that is no sink.
        sink       text NOT NULL,
        -- The name of the token that may hold it; empty for any.
        owner      text NOT NULL,

        -- A cursor, 'oldest', or empty while it has no position.
        cursor     text NOT NULL DEFAULT '',
        -- The ids past the cursor that a sink has delivered, as ranges.
        done       text NOT NULL DEFAULT '',
        -- Pruning stops below this id.
        needs      bigint NOT NULL DEFAULT -9223372036854775807,
        -- When it was last reset, in microseconds since 1970; 0 if never.
        reset      bigint NOT NULL DEFAULT 0,

        -- Each new holder and each reset adds one, in a transaction of its own. So a
        -- consumer that is dropped and made again still has higher epochs than before.
        epoch      bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
        -- The highest step that the holder has sent.
        step       bigint NOT NULL DEFAULT 0,
        -- Empty once it has been given up.
        holder     text NOT NULL DEFAULT '',
        held_until timestamptz NOT NULL DEFAULT now(),

        problem    text NOT NULL DEFAULT '',
        -- The event that the sink's destination refuses, and the one that it may leave out.
        refused    bigint,
        skip       bigint,
        -- The sink has stopped, but no id that it has sent can be another event's now.
        resumable  boolean NOT NULL DEFAULT false,
        PRIMARY KEY (place, name)
    ) WITH (fillfactor = 50);
    CREATE INDEX consumers_by_feed ON gapless.consumers (feed, name);

    -- Every release's removal begins by deleting from gapless.feeds. So this takes the consumers
    -- along even for the first release, which does not know them.
    CREATE FUNCTION gapless.remove_consumers() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
    DECLARE
        removing constant regclass[] := nullif(current_setting('gapless.removing', true), '')::regclass[];
    BEGIN
        DELETE FROM gapless.consumers WHERE feed = ANY (removing);
        IF removing IS NOT NULL AND NOT EXISTS (SELECT FROM gapless.feeds) THEN
            DROP TABLE gapless.consumers;
            DROP FUNCTION gapless.remove_consumers CASCADE;
        END IF;
        RETURN NULL;
    END
    $body$;
    CREATE TRIGGER remove_consumers AFTER DELETE ON gapless.feeds FOR EACH STATEMENT EXECUTE FUNCTION gapless.remove_consumers();

    -- Default privileges may have let others write.
    FOR role IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) WHERE oid = 'gapless.consumers'::regclass AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE ALL ON gapless.consumers FROM %s CASCADE', role);
    END LOOP;
    -- Whoever prunes or dumps the database must be able to read it.
    GRANT SELECT ON gapless.consumers TO PUBLIC;
END
$$;
