"""The confidence threshold of one decision point, by the published rule or by the safe one.

Gains are in units of V, the cost of a wrong choice: delegating a decision gains
`correct - llm_correct + ΔC/V`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, betaincinv

from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.sample import Flags
from switchpoint.schemas.thresholds import Bin, Threshold

Numbers = NDArray[np.intp]

BINS = 10
MIN_BIN = 20
MAX_GROWTH = 1000  # times the present data; beyond it no estimate is given
_ROUNDING = 1e-12  # an advantage of exactly 0 qualifies, however the sum rounds


@dataclass(frozen=True)
class Decisions:
    """A point's shadow decisions. `cluster` numbers the task or group of each.

    `stakes` are what each cluster's episodes are worth, where that is known: however many choices
    go wrong in an episode, it fails only once.
    """

    confidence: Floats
    correct: Flags
    llm_correct: Flags
    cluster: Numbers
    stakes: Floats | None = None

    @property
    def lead(self) -> Floats:
        """1 where only the decision model is right, and -1 where only the LLM is."""
        return self.correct.astype(np.float64) - self.llm_correct


def fit_paper(decisions: Decisions, saving: float, error_cost: float) -> Threshold:
    """τ is the lowest confidence in the unbroken run of top bins with no negative advantage."""
    bins = _bins(decisions, saving / error_cost)
    threshold = None
    for band in reversed(bins):
        if band.advantage < -_ROUNDING:
            break
        threshold = band.lowest
    if threshold is None:
        return Threshold(bins=bins, reason=_shortfall(bins[-1], saving / error_cost))
    return _qualified(decisions, bins, threshold)


def fit_safe(
    decisions: Decisions, saving: float, error_cost: float, risk: float = 0.05
) -> Threshold:
    """τ is the most gainful bin edge above which delegating is shown to gain.

    Clusters are the units of evidence, and `risk` is shared among the edges that are tried.
    """
    allowance = saving / error_cost
    bins = _bins(decisions, allowance)
    cuts = _cuts(decisions, bins, saving, error_cost, risk)
    if shown := [cut for cut in cuts if cut.evidence.doubt() <= risk / len(bins)]:
        return _qualified(decisions, bins, max(shown, key=lambda cut: cut.gain).threshold)
    promising = [cut for cut in cuts if cut.gain > 0]
    if not promising:
        return _losing(decisions, bins, allowance, shown=not cuts)
    level = risk / min(BINS, len(np.unique(decisions.confidence)))  # more data brings more bins
    growth, best = min((cut.evidence.growth_needed(level), cut.threshold) for cut in promising)
    return _undecided(decisions, bins, best, growth)


def success_gap(clean: Flags, erring: Flags, risk: float | None = None) -> float:
    """V / W: how much more often episodes succeed with no wrong choice than with one.

    With `risk`, an upper bound instead, as a gap that is small by chance would make errors look
    cheap. It is 1 where the gap is undefined or not positive.
    """
    if not len(clean) or not len(erring):
        return 1.0
    if risk is None:
        gap = float(clean.mean() - erring.mean())
    else:
        gap = 1 - _least_rate(~clean, risk / 2) - _least_rate(erring, risk / 2)
    return gap if gap > 0 else 1.0


def _least_rate(events: Flags, risk: float) -> float:
    """The Clopper-Pearson lower bound."""
    hits = int(events.sum())
    return float(betaincinv(hits, len(events) - hits + 1, risk)) if hits else 0.0


def _edges(confidence: Floats) -> list[float]:
    """Each bin's lowest confidence. A cut that falls among ties moves down to their start."""
    ranked = np.sort(confidence)
    deciles = ranked[np.arange(1, BINS) * len(ranked) // BINS]
    starts = [0]
    for start in np.unique(np.searchsorted(ranked, deciles)):
        if start - starts[-1] >= MIN_BIN and len(ranked) - start >= MIN_BIN:
            starts.append(int(start))
    return [float(ranked[start]) for start in starts]


def _bins(decisions: Decisions, allowance: float) -> list[Bin]:
    edges = _edges(decisions.confidence)
    number = np.searchsorted(edges, decisions.confidence, side="right") - 1
    gains = decisions.lead + allowance
    return [
        Bin(
            lowest=edge,
            confidence=float(decisions.confidence[inside].mean()),
            decisions=int(inside.sum()),
            accuracy=float(decisions.correct[inside].mean()),
            llm_accuracy=float(decisions.llm_correct[inside].mean()),
            advantage=float(gains[inside].mean()),
        )
        for edge, inside in ((edge, number == i) for i, edge in enumerate(edges))
    ]


@dataclass(frozen=True)
class _Evidence:
    """Whether clusters gain on average: a Bayesian bootstrap with one worst-case cluster added.

    The added cluster stands for the failures that a small sample has not met yet. For clusters
    that are all right or all wrong, this is exactly the Clopper-Pearson test.
    """

    totals: Floats
    worst: float  # the loss of the added cluster

    def doubt(self, growth: float = 1.0) -> float:
        """The chance that losses outweigh gains, given `growth` times as many such clusters."""
        gains, losses = self.totals[self.totals > 0], -self.totals[self.totals < 0]
        gain, loss = growth * gains.sum(), growth * losses.sum() + self.worst
        if not gain or not loss:
            return 0.0 if gain else 1.0
        # Each side is a sum with exponential weights: match a gamma to its mean and variance.
        gain_scale = growth * (gains @ gains) / gain
        loss_scale = (growth * (losses @ losses) + self.worst**2) / loss
        split = loss_scale / (loss_scale + gain_scale)
        return float(betainc(gain / gain_scale, loss / loss_scale, split))

    def growth_needed(self, level: float) -> float:
        growth = 1.05
        while growth <= MAX_GROWTH and self.doubt(growth) > level:
            growth *= 1.05
        return growth


def _evidence(
    decisions: Decisions, taken: Flags, saving: float, error_cost: float
) -> tuple[_Evidence, _Evidence]:
    """That delegating the `taken` decisions gains, and that it loses."""
    count, cluster = int(decisions.cluster.max()) + 1, decisions.cluster[taken]
    sizes = np.bincount(cluster, minlength=count).astype(np.float64)
    reach = sizes if decisions.stakes is None else np.minimum(sizes, decisions.stakes / error_cost)
    saved = sizes * saving / error_cost
    lead = np.bincount(cluster, decisions.lead[taken], count).astype(np.float64)
    totals = np.clip(lead, -reach, reach) + saved
    # The added cluster is like the one that a random decision belongs to.
    worst, flawless = (float(np.average(x, weights=sizes)) for x in (reach - saved, saved))
    return _Evidence(totals, max(worst, 0.0)), _Evidence(-totals, flawless)


class _Cut(NamedTuple):
    threshold: float
    evidence: _Evidence

    @property
    def gain(self) -> float:
        """Rounded, so that a tie goes to the higher edge whatever the order of the rows."""
        return round(float(self.evidence.totals.sum()), 9)


def _cuts(
    decisions: Decisions, bins: list[Bin], saving: float, error_cost: float, risk: float
) -> list[_Cut]:
    """The bin edges from the top down, as far as the first bin that is shown to lose."""
    cuts, ceiling = [], math.inf
    for band in reversed(bins):
        above = decisions.confidence >= band.lowest
        inside = above & (decisions.confidence < ceiling)
        if _evidence(decisions, inside, saving, error_cost)[1].doubt() <= risk:
            break
        cuts.append(_Cut(band.lowest, _evidence(decisions, above, saving, error_cost)[0]))
        ceiling = band.lowest
    return cuts


def _qualified(decisions: Decisions, bins: list[Bin], threshold: float) -> Threshold:
    taken = decisions.confidence >= threshold
    return Threshold(
        threshold=threshold,
        bins=bins,
        coverage=float(taken.mean()),
        accuracy=float(decisions.correct[taken].mean()),
        reason=_record(decisions, threshold),
    )


def _undecided(decisions: Decisions, bins: list[Bin], best: float, growth: float) -> Threshold:
    clusters = len(np.unique(decisions.cluster))
    reason = (
        f"{_record(decisions, best)}, but {clusters:,} tasks or groups cannot rule out a loss; "
    )
    if growth > MAX_GROWTH:
        return Threshold(bins=bins, reason=f"{reason}nor could {MAX_GROWTH:,} times as many")
    more = math.ceil((growth - 1) * clusters)
    return Threshold(bins=bins, more_tasks=more, reason=f"{reason}about {more:,} more might")


def _losing(decisions: Decisions, bins: list[Bin], allowance: float, shown: bool) -> Threshold:
    """No edge gains. A small sample has wide bins, though, which may hide a better top."""
    reason, count = _shortfall(bins[-1], allowance), len(decisions.confidence)
    if count < BINS * MIN_BIN and decisions.confidence.max() > bins[-1].lowest:
        more = math.ceil((BINS * MIN_BIN / count - 1) * len(np.unique(decisions.cluster)))
        reason += f"; about {more:,} more tasks would show whether its most confident tenth pays"
        return Threshold(bins=bins, reason=reason, more_tasks=more)
    if shown:
        return Threshold(bins=bins, reason=f"{reason}; more data is unlikely to change that")
    return Threshold(bins=bins, reason=f"{reason}; more data helps only if that was bad luck")


def _record(decisions: Decisions, threshold: float) -> str:
    taken = decisions.confidence >= threshold
    return (
        f"right in {decisions.correct[taken].sum():,} of {taken.sum():,} at confidence "
        f"{threshold:.6g} or more (the LLM: {decisions.llm_correct[taken].sum():,})"
    )


def _shortfall(top: Bin, allowance: float) -> str:
    return (
        f"right in {top.accuracy:.2%} of its {top.decisions:,} most confident decisions, "
        f"and needs {top.llm_accuracy - allowance:.2%} to pay"
    )
