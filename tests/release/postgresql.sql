-- The tables that release 4f5b2a5 made in PostgreSQL, as SQLAlchemy compiles its schema.
CREATE TABLE state ( version SERIAL NOT NULL, secret_check TEXT NOT NULL, sequence BIGINT NOT NULL, audit_length BIGINT NOT NULL, audit_hash TEXT NOT NULL, audit_seal TEXT NOT NULL, PRIMARY KEY (version) );
CREATE TABLE journal ( length BIGINT NOT NULL, last_line BYTEA NOT NULL, unknown_since TEXT );
CREATE TABLE records ( sequence BIGSERIAL NOT NULL, track TEXT NOT NULL, camera TEXT, time DOUBLE PRECISION, age_from DOUBLE PRECISION NOT NULL, digest TEXT NOT NULL, slot BIGINT NOT NULL, PRIMARY KEY (sequence), UNIQUE (track) );
CREATE INDEX ix_records_age_from ON records (age_from);
CREATE TABLE vectors ( slot BIGSERIAL NOT NULL, vector BYTEA NOT NULL, PRIMARY KEY (slot) );
CREATE TABLE free_slots ( slot BIGSERIAL NOT NULL, PRIMARY KEY (slot) );
CREATE TABLE erasures ( sequence BIGSERIAL NOT NULL, record BIGINT NOT NULL, PRIMARY KEY (sequence) );
CREATE TABLE ledger ( account TEXT NOT NULL, pure DOUBLE PRECISION NOT NULL, mu_squared DOUBLE PRECISION NOT NULL, PRIMARY KEY (account) );
CREATE TABLE replies ( digest TEXT NOT NULL, created DOUBLE PRECISION NOT NULL, payload BYTEA NOT NULL, PRIMARY KEY (digest) );
CREATE INDEX ix_replies_created ON replies (created);
CREATE TABLE keys ( name TEXT NOT NULL, hash TEXT NOT NULL, role TEXT NOT NULL, budget DOUBLE PRECISION NOT NULL, quota INTEGER NOT NULL, created DOUBLE PRECISION NOT NULL, revoked DOUBLE PRECISION, quota_day INTEGER NOT NULL, quota_used INTEGER NOT NULL, PRIMARY KEY (name), UNIQUE (hash) );
CREATE TABLE audit ( id BIGSERIAL NOT NULL, time TEXT NOT NULL, actor TEXT NOT NULL, action TEXT NOT NULL, purpose TEXT NOT NULL, detail TEXT NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (id) );
