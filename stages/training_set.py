"""The training set that a lake and a recipe determine, built in memory."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

import duckdb
import polars as pl

from switchpoint.labeling import signals
from switchpoint.labeling.records import to_records
from switchpoint.labeling.task_features import feature_columns
from switchpoint.schemas import jsontext
from switchpoint.schemas.clock import now
from switchpoint.schemas.config import Config
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.model import KINDS
from switchpoint.schemas.training import Counts, Manifest, Recipe
from switchpoint.storage.database import Connection, fetch, scalar

_INPUTS = ("setups", "tasks", "episodes", "outcome_corrections", "labels", "window_corrections")
_PAIRS = """
    SELECT
        p.task_id, p.repeat, p.split, p.ab, p.cheap_key, p.strong_key,
        coalesce(t."group", p.task_id) AS cluster, t.features,
        e.checkpoints AS c, e.logprob_scope,
        w.a, w.b, w.status, w.source,
        (SELECT {where} FROM (SELECT
            p.task_id, p.repeat, p.ab, t.prompt, t."group", t.features, t.data, e.steps,
            e.checkpoints, w.a, w.b, w.status, w.source
        )) IS TRUE AS wanted
    FROM pairs p
    JOIN tasks t ON t.task_id = p.task_id
    JOIN episodes e ON e.key = p.cheap_key AND e.arm = 'cheap'
    LEFT JOIN windows_by($teacher) w ON w.task_id = p.task_id AND w.repeat = p.repeat
    WHERE $split IS NULL OR e.split = $split
"""


@dataclass(frozen=True)
class TrainingSet:
    records: pl.DataFrame
    manifest: Manifest


def recipe_of(config: Config) -> Recipe:
    """The [fit] options, narrowed to what [deployment] says that production has."""
    chosen, deployed = config.fit.diagnostics, config.deployment.signals
    if deployed is not None:
        chosen = deployed if chosen is None else tuple(set(chosen) & set(deployed))
    features = config.fit.features if config.deployment.features else ()
    return Recipe(diagnostics=chosen, features=features, where=config.fit.where)


def assemble(con: Connection, recipe: Recipe) -> TrainingSet:
    """Records for the training pairs that this connection sees."""
    setup = next(iter(fetch(con, "SELECT * EXCLUDE (stored_at) FROM setup")), {})
    versions = setup | {"teacher_version": recipe.teacher_version or setup.get("teacher_version")}
    complete = read_pairs(con, "train", versions["teacher_version"], recipe.where)
    pairs = complete.filter("wanted")
    scope = signals.main_scope(pairs)
    series = signals.by_diagnostic(signals.read(con, pairs["cheap_key"]), scope)
    names, left_out = signals.review(series, pairs["c"], recipe.diagnostics)
    tasks = [jsontext.loads(text) for text in pairs["features"]]
    features = sorted({name for task in tasks for name in task})
    features = [name for name in features if recipe.features is None or name in recipe.features]
    records = to_records(
        pairs.with_columns(feature_columns(tasks, features)),
        signals.accumulate(series, len(pairs), names),
        names,
    )
    content = content_hash(records)
    manifest = Manifest(
        id=jsontext.digest(content, recipe.model_dump(), versions)[:12],
        hash=content,
        **_inputs(con),
        versions=versions,
        options=recipe,
        counts=_counts(con, setup.get("repeats", 1), complete, records),
        features=features,
        diagnostics=names,
        left_out=left_out,
        logprob_scope=scope,
        warnings=[],
    )
    manifest.warnings = _warnings(manifest, pairs) if len(records) else []
    return TrainingSet(records, manifest)


def read_pairs(
    con: Connection, split: str | None, teacher_version: str | None, where: str | None = None
) -> pl.DataFrame:
    """A split's pairs with their windows; `wanted` says if `where` holds."""
    try:
        condition = duckdb.SQLExpression(where or "true")
        query = _PAIRS.format(where=condition)
        found = con.sql(query, params={"split": split, "teacher": teacher_version}).to_arrow_table()
    except duckdb.Error as error:
        if where is None:
            raise
        cause = str(error).split("\n\nLINE")[0]
        raise UserError(f"the filter {where!r} cannot be applied: {cause}") from None
    return pl.DataFrame(found).sort("task_id", "repeat")


def content_hash(records: pl.DataFrame) -> str:
    """SHA-256 over each column's name and values as JSON, so no file format is part of it."""
    content = hashlib.sha256()
    for column in records:
        content.update(jsontext.dumps([column.name, column.to_list()]))
    return content.hexdigest()


def _inputs(con: Connection) -> jsontext.Json:
    """The rows read of each table, and the time of the last: all that a rebuild needs."""
    each = (f"SELECT '{t}', count(*), max(stored_at) FROM stored_{t}" for t in _INPUTS)
    found: list[tuple[str, int, datetime | None]] = con.execute(" UNION ALL ".join(each)).fetchall()
    return {
        "inputs": {table: count for table, count, _ in sorted(found)},
        "as_of": max((last for _, _, last in found if last), default=now()),
    }


def _counts(con: Connection, repeats: int, complete: pl.DataFrame, records: pl.DataFrame) -> Counts:
    tasks = scalar(con, "SELECT [count(*), count(*) FILTER (split = 'train')] FROM tasks")
    # Pairs that were collected before `repeats` was lowered still count.
    wanted = tasks[1] * repeats + int((complete["repeat"] >= repeats).sum())

    def tally(column: str) -> dict[str, int]:
        return dict(sorted(records[column].drop_nulls().value_counts().rows()))

    return Counts(
        tasks=tasks[0],
        training_tasks=tasks[1],
        wanted_pairs=wanted,
        incomplete_pairs=wanted - len(complete),
        filtered_pairs=int((~complete["wanted"]).sum()),
        records=len(records),
        ab=dict.fromkeys(("00", "01", "10", "11"), 0) | tally("ab"),
        kinds=dict.fromkeys(KINDS, 0) | tally("kind"),
        reasons=tally("reason"),
    )


def _warnings(manifest: Manifest, pairs: pl.DataFrame) -> list[str]:
    recipe, warnings = manifest.options, []
    if unlabelled := manifest.counts.reasons.get("unlabelled"):
        warnings.append(
            f"AB=01 pairs with no window yet: {unlabelled:,}. Each counts over its whole episode; "
            "`switchpoint label` asks the config's [teacher]."
        )
    foreign = int(
        (pairs["logprob_scope"] != pl.Series([manifest.logprob_scope], dtype=pl.String)).sum()
    )
    if foreign and signals.UNCERTAINTY in manifest.diagnostics:
        warnings.append(
            f"Episodes whose logprobs cover other tokens than the rest ({manifest.logprob_scope}): "
            f"{foreign:,}. Their uncertainty counts as missing."
        )
    for what, chosen, known in (
        ("diagnostic", recipe.diagnostics, [*manifest.diagnostics, *manifest.left_out]),
        ("task feature", recipe.features, manifest.features),
    ):
        warnings += [
            f"No training pair has the {what} {name!r}; check its spelling."
            for name in chosen or ()
            if name not in known
        ]
    return warnings
