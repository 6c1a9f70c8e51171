"""A first pass over one arm's logs: whose runs they are, and of which tasks. It writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from pydantic import BaseModel

from switchpoint.rollouts.importers.read import Found, Unreadable, read_logs
from switchpoint.rollouts.importers.run import Call, Reading, Run
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.task import Task
from switchpoint.storage.task_file import SPLITS

MOST_NAMED = 1000
PRICED_CALLS = 5000  # kept to work out a model's prices from
_CLEAR_MAJORITY = 0.9


class Mention(BaseModel):
    place: str
    cause: str


class Mentions(BaseModel):
    """How many there were, and the first thousand by name."""

    count: int = 0
    named: list[Mention] = []

    def add(self, place: str, cause: str) -> None:
        self.count += 1
        if len(self.named) < MOST_NAMED:
            self.named.append(Mention(place=place, cause=cause))


@dataclass(slots=True)
class Runs:
    """What is known of one model's runs."""

    spellings: Counter[str] = field(default_factory=Counter)
    seen: set[tuple[str, str, int | None]] = field(default_factory=set)  # task id, digest, trial
    step_limits: set[int | None] = field(default_factory=set)
    kinds: set[tuple[str, type]] = field(default_factory=set)  # of the features' values
    priced: list[Call] = field(default_factory=list)

    def add(self, run: Run) -> None:
        task = task_of(run)
        self.spellings[run.model or ""] += 1
        self.seen.add((task.id, task.digest, run.trial))
        self.step_limits.add(run.max_steps)
        self.kinds.update((name, type(value)) for name, value in task.features.items())
        priced = (call for call in run.calls if call.cost is not None)
        self.priced += islice(priced, max(PRICED_CALLS - len(self.priced), 0))


@dataclass(slots=True)
class Survey:
    """One arm of an import."""

    arm: str
    path: Path
    reading: Reading
    model: str
    named: bool  # whether the logs name the model
    takes_unnamed: bool
    runs: Runs
    unreadable: Mentions

    def read(self) -> Iterator[Found]:
        """The readable runs again, this arm's or not."""
        return (item for item in read_logs(self.path, self.reading) if isinstance(item, Found))

    def owns(self, run: Run) -> bool:
        return family(run.model) == family(self.model) if run.model else self.takes_unnamed


def survey(arm: str, path: Path, reading: Reading, wanted: str | None) -> Survey:
    """Read the logs and settle on one model: `wanted` picks among several, or names it."""
    models: defaultdict[str, Runs] = defaultdict(Runs)
    unreadable = Mentions()
    for item in read_logs(path, reading):
        if isinstance(item, Unreadable):
            unreadable.add(item.place, item.cause)
        else:
            models[family(item.run.model or "")].add(item.run)
    if not models:
        first = next((f"{m.place}: {m.cause}" for m in unreadable.named), None)
        raise UserError(first or f"{path}: no runs in a known format; map one with --field")
    unnamed = models.pop("", Runs())
    if not models:
        name = wanted or _name_from(path)
        return Survey(arm, path, reading, name, False, True, unnamed, unreadable)
    runs = _choose(arm, path, models, wanted)
    if alone := len(models) == 1:
        runs.seen |= unnamed.seen
        runs.step_limits |= unnamed.step_limits
    name = runs.spellings.most_common(1)[0][0]
    return Survey(arm, path, reading, name, True, alone, runs, unreadable)


def family(model: str) -> str:
    """A model's name without the provider that served it, as in `openai/gpt-4o`."""
    return model.rstrip("/").rpartition("/")[2].lower()


def task_of(run: Run) -> Task:
    """The task that a run was given."""
    prompt = run.prompt.encode(errors="replace").decode()
    name = run.task_id or "prompt-" + Task(id="-", prompt=prompt).digest[:12]
    return Task(
        id=name.encode(errors="backslashreplace").decode(),
        prompt=prompt,
        split=SPLITS.get((run.split or "").lower()),
        group=run.group and run.group.encode(errors="backslashreplace").decode(),
        features={
            name: value
            for name, value in run.features.items()
            if isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 1e300)
        },
    )


def _choose(arm: str, path: Path, models: dict[str, Runs], wanted: str | None) -> Runs:
    ranked = sorted(models.values(), key=lambda runs: -runs.spellings.total())
    listed = ", ".join(
        f"{min(r.spellings, key=len)} ({r.spellings.total():,})" for r in ranked[:10]
    )
    if wanted:
        if family(wanted) not in models:
            raise UserError(f"{path}: no run is by {wanted}; it has runs by {listed}")
        return models[family(wanted)]
    if ranked[0].spellings.total() < _CLEAR_MAJORITY * sum(r.spellings.total() for r in ranked):
        raise UserError(f"{path}: it has runs by {listed}; choose one with --{arm}-model")
    return ranked[0]


def _name_from(path: Path) -> str:
    """With its folder, as every harness calls its file `results.json`."""
    path = path.resolve()
    return path.name if path.is_dir() else f"{path.parent.name}/{path.name}"
