"""Reads about trained weights."""

from sqlite3 import Connection


def shared(db: Connection) -> list[list[str]]:
    """The ids of each set of runs that have one backend and the very same final weights."""
    query = """
        SELECT group_concat(run_id) FROM checkpoint JOIN run ON run.id = run_id
        WHERE checkpoint.name = 'final' GROUP BY backend, sha256 HAVING count(*) > 1
    """
    return [sorted(ids.split(",")) for (ids,) in db.execute(query)]
