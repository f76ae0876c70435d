"""The tables of a new lab book, as the migrations leave them; a test holds the two equal.

Importing Alembic would take several times as long as all else that a script's first run does.
"""

from __future__ import annotations

from sqlite3 import Connection

FORMAT = "0002"
# Keep each constraint on one line: SQLAlchemy overlooks an ON DELETE that is wrapped.
TABLES = """
CREATE TABLE alembic_version (
    version_num VARCHAR(32) NOT NULL,
    CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
CREATE TABLE run (
    id VARCHAR NOT NULL, backend VARCHAR NOT NULL, version INTEGER NOT NULL,
    identity VARCHAR NOT NULL, parent_id VARCHAR, status VARCHAR NOT NULL, data_name VARCHAR,
    data_fingerprint VARCHAR, synthetic BOOLEAN NOT NULL, created FLOAT NOT NULL, finished FLOAT,
    heartbeat FLOAT, progress FLOAT NOT NULL, error VARCHAR, notes JSON NOT NULL,
    provenance JSON NOT NULL, wall_seconds FLOAT, cpu_seconds FLOAT, peak_memory INTEGER,
    energy_kwh FLOAT, co2e_kg FLOAT, energy_kind VARCHAR, code VARCHAR, display_name VARCHAR,
    standalone BOOLEAN,
    PRIMARY KEY (id), FOREIGN KEY(parent_id) REFERENCES run (id)
);
CREATE INDEX ix_run_identity ON run (identity);
CREATE INDEX ix_run_parent_id ON run (parent_id);
CREATE TABLE param (
    run_id VARCHAR NOT NULL, name VARCHAR NOT NULL, value BLOB, is_json BOOLEAN NOT NULL,
    PRIMARY KEY (run_id, name), FOREIGN KEY(run_id) REFERENCES run (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE TABLE point (
    run_id VARCHAR NOT NULL, name VARCHAR NOT NULL, step INTEGER NOT NULL, value FLOAT,
    PRIMARY KEY (run_id, name, step), FOREIGN KEY(run_id) REFERENCES run (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE TABLE result (
    run_id VARCHAR NOT NULL, name VARCHAR NOT NULL, at VARCHAR NOT NULL, value FLOAT,
    reason VARCHAR,
    PRIMARY KEY (run_id, name, at), FOREIGN KEY(run_id) REFERENCES run (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE TABLE stage (
    run_id VARCHAR NOT NULL, name VARCHAR NOT NULL, missing VARCHAR, final BOOLEAN NOT NULL,
    "key" VARCHAR NOT NULL,
    PRIMARY KEY (run_id, name), FOREIGN KEY(run_id) REFERENCES run (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE TABLE checkpoint (
    run_id VARCHAR NOT NULL, name VARCHAR NOT NULL, sha256 VARCHAR NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (run_id, name), FOREIGN KEY(run_id) REFERENCES run (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE TABLE array (
    run_id VARCHAR NOT NULL, name VARCHAR NOT NULL, content BLOB NOT NULL,
    PRIMARY KEY (run_id, name), FOREIGN KEY(run_id) REFERENCES run (id) ON DELETE CASCADE
);
CREATE TABLE sweep (
    name VARCHAR NOT NULL, created FLOAT NOT NULL, shard_of VARCHAR,
    PRIMARY KEY (name)
);
CREATE TABLE member (
    sweep VARCHAR NOT NULL, run_id VARCHAR NOT NULL,
    PRIMARY KEY (sweep, run_id), FOREIGN KEY(sweep) REFERENCES sweep (name) ON DELETE CASCADE,
    FOREIGN KEY(run_id) REFERENCES run (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE INDEX ix_member_run_id ON member (run_id);
CREATE TABLE tag (
    run_id VARCHAR NOT NULL, name VARCHAR NOT NULL,
    PRIMARY KEY (run_id, name), FOREIGN KEY(run_id) REFERENCES run (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE TABLE run_note (
    run_id VARCHAR NOT NULL, written FLOAT NOT NULL, text VARCHAR NOT NULL,
    PRIMARY KEY (run_id, written, text),
    FOREIGN KEY(run_id) REFERENCES run (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE TABLE sweep_note (
    sweep VARCHAR NOT NULL, written FLOAT NOT NULL, text VARCHAR NOT NULL,
    PRIMARY KEY (sweep, written, text),
    FOREIGN KEY(sweep) REFERENCES sweep (name) ON DELETE CASCADE
) WITHOUT ROWID
"""


def create(db: Connection) -> None:
    for statement in TABLES.split(";"):  # executescript would commit the caller's transaction
        db.execute(statement)
    db.execute("INSERT INTO alembic_version VALUES (?)", [FORMAT])
