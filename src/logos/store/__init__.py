"""Where logs are kept."""

import os

from logos import extras
from logos.events.chain import Sealed
from logos.events.errors import UsageError
from logos.events.event import Delivery
from logos.store.base import Fenced, Filter, Lease, Page, Row, StoreError, Summary, Transient
from logos.store.keeping import Store
from logos.store.sqlite import SqliteStore

__all__ = [
    "Delivery", "Fenced", "Filter", "Lease", "Page", "Row", "Sealed", "Store", "StoreError", "Summary", "Transient",
    "open_store",
]  # fmt: skip

DEFAULT_LOG = os.path.join(".logos", "log.db")


def open_store(log: str | os.PathLike[str] | None = None, *, create: bool = True) -> Store:
    """Open the log at this path or address, at `LOGOS_LOG`, or at the default path. `:memory:` keeps nothing."""
    path = os.fspath(log or os.environ.get("LOGOS_LOG") or DEFAULT_LOG)
    if path.startswith(("postgresql://", "postgres://")):
        extras.require("postgres", "A log in PostgreSQL")
        from logos.store.postgres import PostgresStore

        return PostgresStore(path, create=create)
    if "://" in path:
        raise UsageError(f"A log is a file or a postgresql:// address, and {path.split('://')[0]}:// is neither.")
    return SqliteStore(path, create=create)
