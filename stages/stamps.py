"""Telling whether anything that a stored result rests on has changed."""

from collections.abc import Iterable
from importlib.metadata import version

from switchpoint.schemas import jsontext
from switchpoint.stages.project import Project
from switchpoint.storage.database import Connection


def stamp(
    project: Project, con: Connection, tables: Iterable[str], documents: Iterable[str]
) -> str:
    """Tables only grow, so their row counts stand for their contents."""
    counts = ", ".join(f"(SELECT count(*) FROM stored_{table})" for table in tables)
    return jsontext.digest(
        con.execute(f"SELECT {counts}").fetchall(),
        [jsontext.fingerprint(project.lake.read(name) or b"") for name in documents],
        project.config.model_dump(mode="json"),
        str(project.lake),
        version("switchpoint"),
    )
