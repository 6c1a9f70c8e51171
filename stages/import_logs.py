"""Existing logs of Cheap and Strong, read into the lake as if they had been collected."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from switchpoint.rollouts.importers.run import Reading
from switchpoint.rollouts.importers.survey import Mentions, Survey, family, survey
from switchpoint.schemas.endpoint import Price
from switchpoint.schemas.jsontext import digest
from switchpoint.schemas.setup import Setup
from switchpoint.stages.collect import ab_counts
from switchpoint.stages.import_prices import Origin, Priced, price_arms, store_prices
from switchpoint.stages.import_writer import Writer
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.storage import journal
from switchpoint.storage.compaction import compact
from switchpoint.storage.database import Connection, scalar
from switchpoint.storage.lock import exclusive
from switchpoint.storage.task_file import SPLITS

_OF_THE_TASK = ("split", "group", "features")  # no part of an episode's identity
_UNPAIRED = """
SELECT task_id, repeat, any_value(arm) FROM episodes WHERE arm IN ('cheap', 'strong')
GROUP BY task_id, repeat HAVING count(*) = 1 ORDER BY task_id, repeat
"""


class ImportedArm(BaseModel):
    """What was made of one model's logs."""

    model: str
    formats: list[str] = []
    runs: int = 0
    added: int = 0  # the rest were in the lake already, or twice in the logs
    regraded: int = 0  # stored runs to which the log now gives another outcome
    price: Price | None = None
    price_from: Origin | None = None
    no_outcome: Mentions = Mentions()
    unreadable: Mentions
    left_out: Mentions = Mentions()  # runs of other models, and second copies


class Imported(BaseModel):
    """What the import read, and then the state of the lake's current versions."""

    cheap: ImportedArm
    strong: ImportedArm
    tasks: int
    pairs: int
    ab: dict[str, int]
    unpaired: Mentions
    notes: list[str]


def import_logs(
    config: ProjectLike = None,
    *,
    cheap: str | os.PathLike[str],
    strong: str | os.PathLike[str],
    cheap_model: str | None = None,
    strong_model: str | None = None,
    cheap_price: Price | None = None,
    strong_price: Price | None = None,
    fields: Mapping[str, str] | None = None,
    pass_mark: float = 1.0,
    scorer: str | None = None,
) -> Imported:
    """Import each arm's file or folder, and make its tasks and models the current ones."""
    project = Project.open(config, optional=True)
    reading = Reading(dict(fields or {}), float(pass_mark), scorer)
    arms = [
        survey("cheap", Path(cheap).expanduser(), reading, cheap_model),
        survey("strong", Path(strong).expanduser(), reading, strong_model),
    ]
    con = project.connect()
    prices = price_arms(project, con, arms, {"cheap": cheap_price, "strong": strong_price})
    oddities: Counter[str] = Counter()
    with exclusive(project.lake):
        journal.recover(project.lake)
        con = project.connect()
        before = project.setup(con)
        setup = _setup(project, before, arms)
        log = journal.Journal(project.lake)
        writer = Writer(con, log, setup, arms)
        try:
            read = [_import_arm(arm, prices.get(arm.arm), writer, oddities) for arm in arms]
        finally:
            log.close()
        store_prices(project, con, arms, prices)
        project.update_setup(**setup.model_dump() | {"repeats": writer.repeats})
        compact(project.lake)
    notes = [
        *_superseded(before, setup, writer, arms),
        *_about_arms(project, arms, prices),
        *(f"{count:,} of the runs {what}" for what, count in oddities.items()),
    ]
    return _summary(project.connect(), read, notes)


def _setup(project: Project, before: Setup, arms: Sequence[Survey]) -> Setup:
    """The reading is part of a version: another pass mark or mapping makes other episodes."""
    reading, limits = arms[0].reading, arms[0].runs.step_limits
    fields = {name: path for name, path in reading.fields.items() if name not in _OF_THE_TASK}
    how = (fields, reading.pass_mark, reading.scorer)
    cheap, strong = (digest("import", arm.model, how) for arm in arms)
    return Setup(
        source=f"import:{digest(cheap, strong)}",
        max_steps=next(iter(limits)) if len(limits) == 1 else None,
        cheap_model=arms[0].model,
        cheap_version=cheap,
        strong_model=arms[1].model,
        strong_version=strong,
        teacher_version=before.teacher_version,
        **project.free_settings(),
    )


def _import_arm(
    arm: Survey, priced: Priced | None, writer: Writer, oddities: Counter[str]
) -> ImportedArm:
    result = ImportedArm(model=arm.model, unreadable=arm.unreadable)
    if priced:
        result.price, result.price_from = priced
    for found in arm.read():
        run, verdict = found.run, found.run.verdict
        if not arm.owns(run):
            result.left_out.add(found.place, f"its model is {run.model or 'not named'}")
            continue
        fate = writer.add(arm, found)
        if fate == "duplicate":
            result.left_out.add(found.place, "the same run was read before")
            continue
        result.runs += 1
        result.added += fate == "added"
        result.regraded += fate == "regraded"
        if found.format not in result.formats:
            result.formats.append(found.format)
        if verdict.success is None:
            result.no_outcome.add(found.place, verdict.reason or "the log has no outcome")
        elif not run.calls:
            oddities["keep the log's outcome, though the model never replied"] += 1
        if verdict.score not in (None, 0.0, 1.0):
            mark = f"{arm.reading.pass_mark:g} or more is a success (--pass-mark)"
            oddities[f"have a score other than 0 or 1; {mark}"] += 1
        if run.split and run.split.lower() not in SPLITS:
            oddities["have a split other than train, dev or test, and were split by hash"] += 1
    return result


def _superseded(
    before: Setup, setup: Setup, writer: Writer, arms: Sequence[Survey]
) -> Iterator[str]:
    if before.cheap_version and before.source != setup.source:
        again = "import them" if before.source.startswith("import:") else "run `collect`"
        yield (
            f"this import replaces the episodes of {before.cheap_model} and {before.strong_model} "
            f"as the current ones; they stay in the lake, so {again} to go back"
        )
        if again == "import them" and not all(arm.named for arm in arms):
            yield "to add logs to an import, name its models with --cheap-model and --strong-model"
    if changed := writer.changed_tasks:
        yield (
            f"{len(changed):,} tasks, such as {changed[0]}, have another prompt than before, "
            "so their earlier runs no longer count"
        )


def _about_arms(
    project: Project, arms: Sequence[Survey], prices: Mapping[str, Priced]
) -> Iterator[str]:
    cheap, strong = arms
    if cheap.path.resolve() == strong.path.resolve() and cheap.model == strong.model:
        yield "Cheap and Strong are the same runs, so no pair can differ"
    if differing := _other_prompts(cheap, strong):
        yield (
            f"{len(differing):,} tasks, such as {min(differing)}, have another prompt in Strong's "
            "logs than in Cheap's; check that their ids mean the same task"
        )
    kinds = cheap.runs.kinds
    if mixed := sorted(name for name, kind in kinds if kind is float and (name, str) in kinds):
        yield f"some tasks have text in the numeric features {', '.join(mixed)}; correct the log"
    if not prices:
        yield "the logs do not price both models; add --cheap-price and --strong-price"
    for arm in arms:
        if prices and prices[arm.arm].origin == "config" and arm.named:
            priced = project.config.endpoint(arm.arm).model
            if family(priced) != family(arm.model):
                yield f"{arm.model} was given the price that [{arm.arm}] sets for {priced}"


def _other_prompts(cheap: Survey, strong: Survey) -> set[str]:
    ours, theirs = ({seen[:2] for seen in arm.runs.seen} for arm in (cheap, strong))
    both = {task_id for task_id, _ in ours} & {task_id for task_id, _ in theirs}
    return both - {task_id for task_id, _ in ours & theirs}


def _summary(con: Connection, arms: Sequence[ImportedArm], notes: list[str]) -> Imported:
    unpaired = Mentions()
    for task_id, repeat, arm in con.execute(_UNPAIRED).fetchall():
        place = f"task {task_id}" + (f", repeat {repeat}" if repeat else "")
        unpaired.add(place, f"only {arm.title()} ran it")
    ab, tasks = ab_counts(con), scalar(con, "SELECT count(*) FROM tasks")
    if not (pairs := sum(ab.values())):
        fix = "id=PATH names the task" if unpaired.count >= tasks else "success=PATH finds outcomes"
        notes.append(f"no task has an outcome from both models; for plain messages, --field {fix}")
    elif not scalar(con, "SELECT count(*) FROM pairs WHERE split = 'train'"):
        notes.append("no pair is in the training split; --field split= ignores the logs' splits")
    return Imported(
        cheap=arms[0],
        strong=arms[1],
        tasks=tasks,
        pairs=pairs,
        ab=ab,
        unpaired=unpaired,
        notes=notes,
    )
