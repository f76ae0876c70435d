"""The quick way to a new lab book gives what the migrations give."""

from labbook.registry import empty_book, schema
from labbook.registry.database import Database


def contents(book):
    with book.write() as db:
        # Sorted, since SQLAlchemy creates a table's indexes in no fixed order.
        return sorted(statement.rstrip(";").split() for statement in db.iterdump())


def test_a_new_lab_book_equals_a_migrated_one(book, folder, monkeypatch):
    """After a change to a migration, copy `sqlite3 NEW.db .schema` into empty_book.py."""
    assert empty_book.FORMAT == schema.CURRENT
    quick = contents(book)
    monkeypatch.setattr(empty_book, "FORMAT", None)
    assert quick == contents(Database(folder / "migrated.db"))
