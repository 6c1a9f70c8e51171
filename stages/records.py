"""The `records` stage: build a training set, keep it as a snapshot, and build old ones again."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from switchpoint.labeling.difference import Difference, difference
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.training import Manifest, Recipe
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.training_set import TrainingSet, assemble, recipe_of
from switchpoint.storage import snapshots
from switchpoint.storage.database import END_OF_TIME, fetch
from switchpoint.storage.export import export

log = logging.getLogger("switchpoint")

# A run that was killed has no end, so it lasts until the next one starts.
_RUN_ENDS = f"""
    SELECT run_id, coalesce(
        ended_at, lead(started_at) OVER (ORDER BY started_at), {END_OF_TIME}
    ) AS ended_at
    FROM runs QUALIFY starts_with(run_id, ?)
"""


class Built(Manifest):
    """A training set, now the current snapshot."""

    new: bool
    """False if the lake already held it."""


class Snapshots(BaseModel):
    current: str | None
    snapshots: list[Manifest]


def records(
    config: ProjectLike = None,
    *,
    as_of: str | datetime | None = None,
    teacher_version: str | None = None,
    diagnostics: Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    where: str | None = None,
) -> Built:
    """Turn the training pairs into records. The options override the config's [fit] table.

    `as_of` is a run's id or a time; a time with no zone is UTC.
    """
    project = Project.open(config)
    project.sync()
    given = {"diagnostics": diagnostics, "features": features, "where": where}
    options = recipe_of(project.config).model_dump() | {
        k: v for k, v in given.items() if v is not None
    }
    moment = _moment(project, as_of) if as_of else None
    if teacher_version:
        options["teacher_version"] = _teacher_version(project, teacher_version, moment)
    return publish(project, build(project, Recipe(**options), moment))


def build(
    project: Project, recipe: Recipe | None = None, as_of: datetime | None = None
) -> TrainingSet:
    """The training set in memory; nothing is written. The recipe defaults to the config's."""
    with project.connect(as_of) as con:
        return assemble(con, recipe or recipe_of(project.config))


def rebuild(config: ProjectLike = None, snapshot: str = "current") -> Built:
    """Build a snapshot again from the lake's rows, check its hash, and make it current."""
    project = Project.open(config)
    manifest = snapshots.find(project.lake, snapshot)
    again = build(project, manifest.options, manifest.as_of)
    if again.manifest.hash != manifest.hash:
        changed = [t for t, rows in manifest.inputs.items() if again.manifest.inputs.get(t) != rows]
        cause = f"the rows of {', '.join(changed)} are not those that it read"
        raise UserError(
            f"snapshot {manifest.id} cannot be rebuilt: its hash is {manifest.hash[:12]}, and the "
            f"lake gives {again.manifest.hash[:12]}"
            + (f"; {cause}" if changed else "; a filter must give the same rows each time")
        )
    if (current := snapshots.current_id(project.lake)) not in (None, manifest.id):
        log.warning(
            f"Snapshot {manifest.id} replaces {current} as the one that `fit` uses; "
            "`switchpoint records` returns to what the lake gives now."
        )
    return publish(project, TrainingSet(again.records, manifest))


def load(project: Project, snapshot: str = "current") -> TrainingSet:
    """A snapshot as it is stored."""
    manifest = snapshots.find(project.lake, snapshot)
    return TrainingSet(pl.DataFrame(snapshots.read(project.lake, manifest)), manifest)


def list_snapshots(config: ProjectLike = None) -> Snapshots:
    """Every training set that the lake holds."""
    lake = Project.open(config).lake
    return Snapshots(current=snapshots.current_id(lake), snapshots=snapshots.manifests(lake))


def compare_snapshots(config: ProjectLike, before: str, after: str = "current") -> Difference:
    """The options, columns and records that differ between two snapshots."""
    project = Project.open(config)
    first, second = load(project, before), load(project, after)
    return difference(first.manifest, first.records, second.manifest, second.records)


def export_records(config: ProjectLike, path: str | Path, snapshot: str = "current") -> int:
    """Write a snapshot as plain CSV or Parquet, and return its number of records."""
    lake = Project.open(config).lake
    return export(snapshots.read(lake, snapshots.find(lake, snapshot)), Path(path))


def publish(project: Project, built: TrainingSet) -> Built:
    """Make a training set the current snapshot. It is not kept where there is no lake."""
    table = built.records.to_arrow(compat_level=pl.CompatLevel.oldest())
    new = project.lake.exists() and snapshots.save(project.lake, built.manifest, table)
    for warning in built.manifest.warnings:
        log.warning(warning)
    return Built(**dict(built.manifest), new=new)


def _moment(project: Project, as_of: str | datetime) -> datetime:
    if isinstance(as_of, str):
        with project.connect() as con:
            runs = fetch(con, _RUN_ENDS, [as_of])
        if len(runs) == 1 and not as_of.isdecimal():
            return runs[0]["ended_at"]  # type: ignore[no-any-return]
        try:
            as_of = datetime.fromisoformat(as_of)
        except ValueError:
            raise UserError(
                f"--as-of {as_of!r} is neither one run's id nor a time such as 2027-01-31T18:00; "
                '`switchpoint sql "FROM runs"` lists the runs'
            ) from None
    return as_of.astimezone(UTC).replace(tzinfo=None) if as_of.tzinfo else as_of


def _teacher_version(project: Project, prefix: str, as_of: datetime | None) -> str:
    with project.connect(as_of) as con:
        known = dict(con.execute("SELECT teacher_version, model FROM teacher_versions").fetchall())
    found = [
        version for version, model in known.items() if version.startswith(prefix) or model == prefix
    ]
    if len(found) != 1:
        listed = ", ".join(f"{version} ({model})" for version, model in sorted(known.items()))
        raise UserError(f"{prefix!r} is not one teacher version; the lake has {listed or 'none'}")
    return str(found[0])
