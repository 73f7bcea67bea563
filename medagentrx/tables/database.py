"""The rows of one SQL query, fetched over a connection that cannot write."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from medagentrx.errors import InputError, missing_extra
from medagentrx.tables.table import refuse_oversize

if TYPE_CHECKING:
    from sqlalchemy import URL

_BATCH = 20_000
_NOT_CODE = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\b[eE]'(?:\\.|[^'\\])*'|'[^']*'|"[^"]*"|`[^`]*`|\$(\w*)\$.*?\$\1\$""", re.DOTALL
)
"""Comments, quoted text and quoted names."""
_SECRET = re.compile("pass|pwd|secret|token|key|cred|odbc", re.IGNORECASE)
_ANY_PASSWORD = re.compile(r"(?i)(://[^\s:/]*:(?=\S+@)|(?:password|pwd)\s*[=:]\s*['\"]*)[^\s@;'\"]+")
"""As in a URL, or in the connection string of a link to another database."""
_KEPT = (int, float, bool, str, date, bytes, timedelta)
"""The types that Arrow holds exactly. Any other becomes the text that a CSV file would have."""


class Query:
    """The result of a SQL query, which can be given wherever a table can. It needs the `database` extra.

    The query runs when its rows are first needed, and the object keeps them. Make a new `Query` to ask again.

    Args:
        database: A SQLAlchemy URL, such as `postgresql://reader@host/omop` or `sqlite:///cohort.db`. It is
            never shown, stored or sent to a study's server.
        sql: One `SELECT` statement, or the path of a `.sql` file that holds one.

    Examples:
        ```python
        study.add_data(Query("postgresql://reader@host/omop", "SELECT * FROM sepsis WHERE quarter = 2"))
        ```
    """

    def __init__(self, database: "str | URL", sql: str | os.PathLike[str]) -> None:
        self._url = _parsed(database)
        is_file = isinstance(sql, os.PathLike) or re.fullmatch(r"(?i)(?!select\s|with\s).*\.sql", sql)
        self._statement = _text_of(Path(sql)) if is_file else str(sql)
        self.sql: str = _NOT_CODE.sub(lambda text: self._without_secrets(text[0]), self._statement)
        """The query's text, which the ledger records. A password in a comment or in quotes is masked."""
        self._rows: pa.Table | None = None
        # Some databases commit a statement that is not a query, whatever the connection asks.
        code = _NOT_CODE.sub(" ", self._statement).strip().rstrip("; \t\r\n")
        if ";" in code or not re.match(r"(?i)[\s(]*(select|with)\b", code):
            raise InputError(
                "The query must be one statement that begins with SELECT or WITH. "
                "Write each temporary table as a WITH clause, or make it a view."
            )

    def __repr__(self) -> str:
        return f"Query(<{self._url.get_backend_name()}>, {self.sql!r})"

    @property
    def file(self) -> Path | None:
        """The database's file, if it is SQLite's."""
        return Path(self._url.database or "") if self._url.get_backend_name() == "sqlite" else None

    def rows(self, name: str) -> pa.Table:
        """Every row, or an `InputError` about the table that is called `name`."""
        if self._rows is None:
            self._rows = self._fetched(name)
        return self._rows

    def _fetched(self, name: str) -> pa.Table:
        import sqlalchemy

        url, options = self._url, {"no_parameters": True}  # `%` and `:` are plain SQL
        if self.file is not None:  # which also keeps a mistyped path from making an empty database
            url = url.set(database=self.file.absolute().as_uri(), query={"mode": "ro", "uri": "true"})
        elif url.get_backend_name() == "postgresql":
            options["postgresql_readonly"] = True
        fix = "Check the database's URL, and that its driver is installed."
        try:
            # Nothing is ever committed: leaving the block rolls back.
            engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, execution_options=options)
            with engine.connect() as connection:
                fix = "None of its rows was used. Mend the query or, if it was cut off, run it again."
                with connection.exec_driver_sql(
                    self._statement, execution_options={"stream_results": True}
                ) as result:
                    return _collected(name, list(result.keys()), result.partitions(_BATCH))
        except InputError:
            raise
        except Exception as error:  # each driver has exceptions of its own, which may quote the URL
            cause = " ".join(self._without_secrets(str(getattr(error, "orig", None) or error)).split())
        raise InputError(f"{name} cannot be read ({cause:.400}). {fix}")

    def _without_secrets(self, text: str) -> str:
        secrets = [v for key, each in self._url.normalized_query.items() if _SECRET.search(key) for v in each]
        for secret in filter(None, (self._url.password, os.environ.get("PGPASSWORD"), *secrets)):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return _ANY_PASSWORD.sub(r"\1***", text)


def _parsed(database: "str | URL") -> "URL":
    try:
        import sqlalchemy
    except ImportError:
        raise missing_extra("Reading a database", "database") from None
    try:
        url = sqlalchemy.make_url(database)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    # After a bare `@` in a password, the rest of it would be taken for the host, and be looked up and shown.
    if url is None or (url.password is not None and str(database).partition("://")[2].count("@") > 1):
        raise InputError(
            "The database must be a URL such as postgresql://reader@host/omop or sqlite:///cohort.db. "
            "In a name or a password, write @ as %40."
        )
    return url


def _text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise InputError(
            f"The query's file cannot be read ({cause}). Give the path of a .sql file."
        ) from None


def _collected(name: str, headers: list[str], batches: Iterator[Sequence[Any]]) -> pa.Table:
    """The limits are checked after each batch, so a runaway join is stopped early."""
    columns: list[list[pa.Array]] = [[] for _ in headers]
    rows = size = 0
    for batch in batches:
        for chunks, values in zip(columns, zip(*batch, strict=True), strict=True):
            chunks.append(_array(values))
            size += chunks[-1].nbytes
        rows += len(batch)
        refuse_oversize(name, rows, size)
    if not rows:
        raise InputError(
            f"{name} has no rows. Check the query's conditions, and that it is the right database."
        )
    return pa.table([_joined(chunks) for chunks in columns], headers)


def _array(values: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 and kinds.issubset(_KEPT):
        try:
            return pa.array(values)
        except OverflowError:  # an integer past 64 bits
            pass
    return pa.array([v if v is None else f"{v:f}" if isinstance(v, Decimal) else str(v) for v in values])


def _joined(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """A batch may be all NULL and, in SQLite, may have another type than the last."""
    kinds = {chunk.type for chunk in chunks} - {pa.null()}
    kind = kinds.pop() if len(kinds) == 1 else pa.string()
    return pa.chunked_array([chunk.cast(kind) for chunk in chunks])
