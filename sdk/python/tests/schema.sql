CREATE TABLE users (id bigint PRIMARY KEY, tenant_id int NOT NULL DEFAULT 1, name text, balance numeric, tags text[], extra json);
CREATE TABLE seats (team uuid, seat numeric, holder text, PRIMARY KEY (team, seat));
CREATE TABLE events (id bigserial PRIMARY KEY, item text, extra json);
CREATE TABLE documents (id jsonb PRIMARY KEY, name text);
