DO $$
BEGIN
    PERFORM set_config(key, value, true) FROM json_each_text(current_setting('gapless.own_settings')::json);
END
$$;
COMMIT;
