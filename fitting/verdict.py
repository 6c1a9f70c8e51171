"""From the test split to a plain answer: route, use Strong, use Cheap, or collect more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from switchpoint.fitting.board import Results, is_plain
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Pairs
from switchpoint.fitting.sample import Sample
from switchpoint.fitting.selection import Goal, merit, over_mix, qualified
from switchpoint.schemas.evaluation import Comparison, Interval, Verdict
from switchpoint.schemas.policy import CHEAP_ALONE, Candidate, Mix

Z95 = 1.96
Z_POWER = 0.8416
"""For a power of 80%."""
MIN_GROUPS = 20
"""Fewer groups settle nothing: the bootstrap's intervals are too narrow there."""
MANY_TASKS = 20_000
USUAL_DISCORDANCE = 0.1
"""The share of tasks on which two policies are assumed to differ, until there is a sample."""


@dataclass(frozen=True)
class Question:
    """Whether a paired difference is above some bar, as far as one sample can say."""

    groups: int
    error: float
    room: float
    """The distance from the bar that more data would have to confirm."""

    def missing(self) -> int:
        """The further groups that would settle it."""
        variance = self.error**2 * self.groups
        if self.groups < MIN_GROUPS:
            variance = max(variance, USUAL_DISCORDANCE)
        return max(groups_needed(variance, self.room), MIN_GROUPS) - self.groups


@dataclass(frozen=True)
class Findings:
    """Everything that a verdict rests on."""

    goal: Goal
    selected: Candidate
    tasks: int
    models: Interval
    """Cheap's success less Strong's, on all splits: no fit or choice enters it."""
    model_groups: int
    cheap_cost: float
    strong_cost: float
    doubt: Question | None
    """Set if the development split was too small to accept a rule that may well pay."""
    test: Comparison | None
    forked: bool = True
    """False where handoffs that keep Cheap's work could not be measured."""


def groups_needed(variance: float, room: float) -> int:
    """For a 95% interval to clear a bar that lies `room` below the truth, four times in five."""
    return math.ceil((Z95 + Z_POWER) ** 2 * variance / room**2)


def payback(spent: float, test: Comparison | None) -> int | None:
    """The number of production tasks whose savings against Strong cover what was spent."""
    if test is None or spent <= 0 or test.saving.value <= 1e-12:
        return None
    return math.ceil(spent / test.saving.value)


def compare(results: Results, names: Sequence[str]) -> list[Comparison]:
    """Paired bootstrap intervals for each candidate."""
    sample, cheap, strong = results.sample, results.cheap, results.strong
    measures = {
        "success": results.success,
        "versus_strong": results.success - strong.success,
        "versus_cheap": results.success - cheap.success,
        "versus_mix": over_mix(results),
        "cost": results.cost,
        "saving": strong.cost - results.cost,
    }
    intervals = iter(sample.intervals(np.vstack(list(measures.values()))))
    found: list[dict[str, Interval]] = [{} for _ in names]
    for measure in measures:
        for own in found:
            own[measure] = next(intervals)
            if measure not in ("cost", "saving"):
                own[measure] = sample.widened(own[measure], 0.0 if measure == "success" else -1.0)
    tasks, strong_cost = round(float(sample.weight.sum())), float(sample.mean(strong.cost))
    return [
        Comparison(policy=name, tasks=tasks, groups=sample.groups, strong_cost=strong_cost, **own)
        for name, own in zip(names, found, strict=True)
    ]


def doubt_about(
    dev: Results, candidates: Sequence[Candidate], chosen: int, goal: Goal
) -> Question | None:
    """Whether a rule that was not chosen looks better, and may gain more than the margin."""
    sample = dev.sample
    gains, merits = over_mix(dev), sample.mean(merit(dev, goal))
    if sample.groups < MIN_GROUPS:  # under a budget a gain must be shown; half the best is luck
        hoped = 0.0 if goal.budget is None else float(sample.mean(gains).max()) / 2
        return Question(sample.groups, 0.0, max(hoped, goal.margin))
    promising = (
        qualified(dev, candidates, goal, guarded=False)
        & (merits > merits[chosen])
        & (sample.mean(gains) + Z95 * sample.error(gains, 1.0) > goal.margin)
        & ~np.array([is_plain(candidate) for candidate in candidates])
    )
    if not promising.any():
        return None
    best = int(np.where(promising, sample.mean(gains), -np.inf).argmax())
    if goal.budget is None:
        return _question(sample, dev.success[best] - dev.strong.success, goal.margin)
    return _question(sample, gains[best], max(float(sample.mean(gains[best])), goal.margin))


def findings(
    splits: Sequence[Pairs],
    goal: Goal,
    selected: Candidate,
    doubt: Question | None,
    test: Comparison | None,
    forked: bool = True,
) -> Findings:
    offsets = np.cumsum([0, *(pairs.sample.group.max(initial=0) + 1 for pairs in splits)])
    sample = Sample(
        np.concatenate([p.sample.group + start for p, start in zip(splits, offsets, strict=False)]),
        np.concatenate([pairs.sample.weight for pairs in splits]),
    )
    cheap = np.hstack([np.array(pairs.cheap) for pairs in splits])
    strong = np.hstack([np.array(pairs.strong) for pairs in splits])
    models = sample.widened(sample.intervals(cheap[:1] - strong[:1])[0])
    costs = float(sample.mean(cheap[1])), float(sample.mean(strong[1]))
    tasks = round(float(sample.weight.sum()))
    return Findings(goal, selected, tasks, models, sample.groups, *costs, doubt, test, forked)


def verdict(found: Findings) -> Verdict:
    if is_plain(found.selected):
        return _between_models(found, found.doubt)
    goal, test = found.goal, found.test
    if test is None or test.groups < MIN_GROUPS:
        question = Question(test.groups if test else 0, 0.0, goal.margin)
        if test and goal.budget is not None:  # all that it must show is a gain over a mix
            question = _asked(test.versus_mix, test.groups, max(test.versus_mix.value, goal.margin))
        return _collect(found, question, "The test split is too small to confirm the policy.")
    gain, loss = test.versus_mix, test.versus_strong
    holds = goal.budget is not None or (loss.low >= -goal.margin and test.saving.low > 0)
    if gain.low > 0 and holds:
        return Verdict(kind="route", headline="Route", reason=_summary(test))
    if gain.low <= 0 and gain.high < goal.margin:
        return _between_models(found, None)
    if goal.budget is None and (loss.high < -goal.margin or test.saving.high <= 0):
        reason = f"The chosen policy failed on the test split. {_summary(test)}"
        return Verdict(kind="use_strong", headline="Use Strong", reason=reason)
    if holds:
        question = _asked(gain, test.groups, max(gain.value, goal.margin))
        return _collect(found, question, f"It may be no better than a mix. {_summary(test)}")
    question = _asked(loss, test.groups, max(min(loss.value, 0) + goal.margin, goal.margin / 2))
    reason = f"A loss of over {goal.margin * 100:g} points is not ruled out. {_summary(test)}"
    return _collect(found, question, reason)


def points(difference: Interval) -> str:
    value, low, high = (100 * v + 0.0 for v in (difference.value, difference.low, difference.high))
    return f"{value:+.1f} points ({low:+.1f} to {high:+.1f})"


def _between_models(found: Findings, doubt: Question | None) -> Verdict:
    """The verdict where no rule has earned its place."""
    goal, models = found.goal, found.models
    gap = f"On all {found.tasks:,} tasks, Cheap against Strong is {points(models)}."
    question = _asked(models, found.model_groups, max(abs(models.value + goal.margin), goal.margin))
    if found.model_groups < MIN_GROUPS:
        return _collect(found, doubt or question, f"There are too few tasks to tell. {gap}")
    no_room = goal.budget is not None and goal.budget <= found.cheap_cost < found.strong_cost
    cheap_will_do = models.low >= -goal.margin and found.cheap_cost <= found.strong_cost
    if no_room or cheap_will_do or models.low > goal.margin:
        why = "Strong is the worse model." if models.low > 0 else "Strong adds too little."
        why = "The budget leaves no room for Strong." if no_room else why
        return Verdict(kind="use_cheap", headline="Use Cheap", reason=f"{why} {gap}")
    if doubt:
        return _collect(found, doubt, f"Routing may pay, but no rule is proven yet. {gap}")
    if models.high >= -goal.margin and found.cheap_cost < found.strong_cost:
        return _collect(found, question, f"Cheap alone may be good enough. {gap}")
    rule, headline = found.selected.rule, "Use Strong"
    if goal.budget is not None and goal.budget < found.strong_cost:
        headline += " as far as the budget goes"
    elif isinstance(rule, Mix) and rule != CHEAP_ALONE and rule.share < 1:
        headline += f" on a random {rule.share:.0%} of tasks"
    why = "Routing does not pay: no rule met the goal and beat a random mix."
    if not found.forked:
        why = "No rule that can be deployed, and measured without forks, beat a random mix."
    return Verdict(kind="use_strong", headline=headline, reason=f"{why} {gap}")


def _collect(found: Findings, question: Question, reason: str) -> Verdict:
    """New tasks are taken to reach the split in question as now, but at least one in four."""
    tasks_a_group = found.tasks / max(question.groups, found.model_groups / 4)
    more = max(question.missing() * tasks_a_group, found.tasks / 4, 10)
    if more > MANY_TASKS:
        reason += " So many may not be worth buying: a wider margin, or a budget, needs far fewer."
    unit = 10 ** (int(math.log10(more)) - 1)
    tasks = math.ceil(more / unit) * unit
    headline = f"Collect about {tasks:,} more tasks"
    return Verdict(kind="collect", headline=headline, reason=reason, more_tasks=tasks)


def _question(sample: Sample, values: Floats, room: float) -> Question:
    return Question(sample.groups, float(sample.error(values, 1.0)), room)


def _asked(interval: Interval, groups: int, room: float) -> Question:
    return Question(groups, (interval.high - interval.low) / (2 * Z95), room)


def _summary(test: Comparison) -> str:
    saved = test.saving.value / (test.strong_cost or 1.0)
    return (
        f"On {test.tasks:,} test tasks, the policy costs {abs(saved):.0%} "
        f"{'less' if saved >= 0 else 'more'} than Strong; its success is "
        f"{points(test.versus_strong)} against Strong, and {points(test.versus_mix)} "
        "against a random mix of equal cost."
    )
