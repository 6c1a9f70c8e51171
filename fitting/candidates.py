"""The policies to compare. Every rule is fitted on the training split."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from switchpoint.fitting.board import Board
from switchpoint.fitting.handoffs import Handoffs
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Pairs
from switchpoint.fitting.selection import Goal
from switchpoint.fitting.stopping import bands_of, fit_scores
from switchpoint.fitting.threads import one_blas_thread
from switchpoint.fitting.tuning import Dial, Tuner, going_rate
from switchpoint.schemas.deployment import Style
from switchpoint.schemas.model import Model
from switchpoint.schemas.policy import (
    CHEAP_ALONE,
    STRONG_ALONE,
    Candidate,
    Mix,
    Score,
    Scored,
    Tacit,
)

CHEAP = Candidate(name="cheap", family="cheap", rule=CHEAP_ALONE)
STRONG = Candidate(name="strong", family="strong", rule=STRONG_ALONE)

STALL_SIGNALS = ("repeat", "cycle", "unchanged")
PRICES = np.geomspace(0.05, 3.2, 7)
"""For the stopping rule, in successes for the cost of one Strong episode."""
FINER = np.array([2**-0.6, 2**-0.3, 2**0.3, 2**0.6])
"""Around the price that suits the goal best, as a threshold is a poor stand-in for a price."""
MAX_PREFIXES = 6
DEFERRED_SHARES = np.array([0.1, 0.25, 0.5])
AROUND_AFFORDABLE = np.array([0.5, 0.9, 1.2, 1.5])
"""Steps that Strong mends raise no further alarms, so more can be afforded than it seems."""


@one_blas_thread()
def build_candidates(train: Board, dev: Board, model: Model | None, goal: Goal) -> list[Candidate]:
    """Cheap and Strong first, then every family in every style that the boards have."""
    pairs = train.pairs
    if not len(pairs):
        return [CHEAP, STRONG]
    tuner = Tuner(train, dev, goal)
    found = [Candidate(name=f"mix {s:.1%}", family="mix", rule=Mix(share=s)) for s in tuner.mixes()]
    if pairs.columns:
        router = fit_scores(pairs, train.tables["restart"], going_rate(pairs), [range(1)])[0]
        found += tuner.settings("task_router", [Dial("task router", router, pairs.columns)], None)
    for style in train.tables:
        for family, dials in _families(train, style, model, tuner):
            found += tuner.settings(family, dials, style)
        for k in _prefixes(pairs):
            rule = Scored(scores=(Score(first=k),))
            found.append(
                Candidate(name=f"step {k}, {style}", family="step", rule=rule, style=style)
            )
    return named_apart([CHEAP, STRONG, *found])


def deferrals(train: Pairs, model: Model | None, goal: Goal, style: Style) -> list[Candidate]:
    """Step deferral: Strong takes the next step whenever the last one's risk was high.

    Each threshold is passed at some share of Cheap's own checkpoints. There are only a few, as
    each must run live.
    """
    shares = DEFERRED_SHARES
    if goal.budget is not None and len(train):
        cheap, strong = (float(train.sample.mean(arm.cost)) for arm in (train.cheap, train.strong))
        affordable = (goal.budget - cheap) / max(strong - cheap, 1e-12)
        shares = np.clip(affordable * AROUND_AFFORDABLE, 0, 0.9)
    weights = model.w if model else dict.fromkeys(train.latest, 1.0)
    weights = {name: w for name, w in weights.items() if name in train.latest and name != "elapsed"}
    risk = sum((w * train.latest[name] for name, w in weights.items()), np.zeros(train.paid.shape))
    risks = risk[:, 1:][train.reached[:, 1:]]
    if not risks.any():
        return []
    found = []
    for threshold in np.unique(np.quantile(risks, 1 - shares).clip(risks[risks > 0].min())):
        rule = Scored(
            scores=(Score(first=1, latest=weights),),
            threshold=threshold * (1 - 1e-9),
            permanent=False,
        )
        found.append(
            Candidate(name=f"deferral ≥ {threshold:.3g}", family="deferral", rule=rule, style=style)
        )
    return named_apart(found)


def tacit_dial(model: Model) -> Dial:
    rule = Tacit(w=model.w, gamma=model.gamma, beta=model.beta, s=model.s, alpha=1.0)
    return Dial("tacit α", rule, tuple(model.columns), floor=1e-6)


def _families(
    train: Board, style: Style, model: Model | None, tuner: Tuner
) -> Iterator[tuple[str, list[Dial]]]:
    pairs, table = train.pairs, train.tables[style]
    if not pairs.checkpoints.any():
        return
    if model:
        yield "tacit", [tacit_dial(model)]
    if stalls := {name: 1.0 for name in STALL_SIGNALS if name in pairs.latest}:
        yield "stall", [Dial("stall", Scored(scores=(Score(first=1, total=stalls),)), floor=1e-6)]
    rate = going_rate(pairs)
    fixed = {k: fit_scores(pairs, table, rate, [range(k, k + 1)])[0] for k in _prefixes(pairs)}
    family = "prefix_restart" if style == "restart" else "prefix"
    yield family, [Dial(f"prefix {k}", rule, pairs.columns) for k, rule in fixed.items()]
    coarse = _stopping(pairs, table, PRICES)
    yield "stopping", coarse + _stopping(pairs, table, PRICES[tuner.best(coarse, style)] * FINER)


def _stopping(pairs: Pairs, table: Handoffs, prices: Floats) -> list[Dial]:
    episode = max(float(pairs.sample.mean(pairs.strong.cost)), 1e-12)
    rules = fit_scores(pairs, table, prices / episode, bands_of(pairs), endless=True)
    labels = [f"stopping λ={price:.2g}" for price in prices]
    return [Dial(label, rule, pairs.columns) for label, rule in zip(labels, rules, strict=True)]


def _prefixes(train: Pairs) -> list[int]:
    """Checkpoints for the rules that decide once: denser early, where most is saved."""
    longest = int(np.quantile(train.checkpoints, 0.75)) or int(train.checkpoints.any())
    if longest <= MAX_PREFIXES:
        return list(range(1, longest + 1))
    spaced = np.geomspace(1, max(longest * 0.75, MAX_PREFIXES), MAX_PREFIXES)
    return [max(round(k), index + 1) for index, k in enumerate(spaced.tolist())]


def named_apart(candidates: list[Candidate]) -> list[Candidate]:
    seen: Counter[str] = Counter()
    named = []
    for candidate in candidates:
        seen[candidate.name] += 1
        name = f"{candidate.name} ({seen[candidate.name]})"
        named.append(
            candidate.model_copy(update={"name": name}) if seen[candidate.name] > 1 else candidate
        )
    return named
