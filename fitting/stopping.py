"""The stopping rule: hand off when that is worth more than waiting.

At a price of λ successes for a unit of cost, a handoff is worth its success less λ times its cost,
and waiting is worth whatever the rule goes on to get. Going backwards through the checkpoints,
the difference is regressed on the evidence (Longstaff and Schwartz's method for options). The
task router and the fixed prefix are the same fit with a single checkpoint.
"""

from collections.abc import Sequence

import numpy as np

from switchpoint.fitting.handoffs import Handoffs, evidence
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Pairs
from switchpoint.fitting.ridge import Ridge
from switchpoint.fitting.sample import Ints
from switchpoint.schemas.policy import Score, Scored

MAX_BANDS = 10
PAIRS_A_BAND = 200
SWEEPS = 3
"""Within a band, what waiting is worth depends on the band's own score, so it is refitted."""


def bands_of(pairs: Pairs) -> list[range]:
    """Checkpoint 0, then runs of checkpoints that share a score: more as the data allow."""
    cells = np.cumsum(pairs.reached[:, 1:].sum(axis=0))
    if not cells.any():
        return [range(1)]
    count = min(max(len(pairs) // PAIRS_A_BAND, 1), MAX_BANDS)
    ends = np.unique(np.searchsorted(cells, cells[-1] * np.arange(1, count + 1) / count)) + 2
    return [range(a, b) for a, b in zip([0, 1, *ends], [1, *ends], strict=False)]


def fit_scores(
    pairs: Pairs, table: Handoffs, prices: Floats, bands: Sequence[range], *, endless: bool = False
) -> list[Scored]:
    """A rule for each price. If `endless`, the last band goes on past the longest episode."""
    waiting = pairs.cheap.success[:, None] - pairs.cheap.cost[:, None] * prices
    fitted: list[list[Score]] = []
    for band in reversed(bands):
        intercepts, slopes, waiting = _fit_band(pairs, table, prices, band, waiting)
        last = None if endless and not fitted and band[0] else band[-1]
        fitted.append(
            [_score(pairs, band[0], last, *fit) for fit in zip(intercepts, slopes.T, strict=True)]
        )
    return [Scored(scores=scores) for scores in zip(*reversed(fitted), strict=True)]


def _fit_band(
    pairs: Pairs, table: Handoffs, prices: Floats, band: range, after: Floats
) -> tuple[Floats, Floats, Floats]:
    """The band's intercepts and slopes, and what reaching its start is worth under them."""
    at, rows = np.nonzero(pairs.reached[:, band.start : band.stop].T)
    at += band.start
    seen = evidence(pairs, rows, at)
    ridge = Ridge(seen, independent=int(pairs.reached[:, band.start].sum()))
    stopping = table.success[rows, at, None] - table.cost[rows, at, None] * prices
    waiting = after[rows]
    sweeps = SWEEPS if len(band) > 1 else 1
    for sweep in range(1, sweeps + 1):
        intercepts, slopes = ridge.fit(stopping - waiting, near_zero=sweep == sweeps)
        stops = intercepts + seen @ slopes >= 0
        worth = after.copy()
        for cells in _backwards(at, band):
            waiting[cells] = worth[rows[cells]]
            worth[rows[cells]] = np.where(stops[cells], stopping[cells], waiting[cells])
    return intercepts, slopes, worth


def _backwards(at: Ints, band: range) -> list[slice]:
    edges = np.searchsorted(at, range(band.start, band.stop + 1))
    return [slice(edges[index], edges[index + 1]) for index in reversed(range(len(band)))]


def _score(pairs: Pairs, first: int, last: int | None, intercept: float, slopes: Floats) -> Score:
    """Six digits keep the file small, and the rule's identity the same on any machine."""
    weights = iter([float(f"{slope:.6g}") if abs(slope) > 1e-12 else 0.0 for slope in slopes])
    slope = next(weights)
    task, total, recent = (
        {name: weight for name in names if (weight := next(weights))}
        for names in ([column.name for column in pairs.columns], pairs.total, pairs.recent)
    )
    return Score(
        first=int(first),
        last=None if last is None else int(last),
        intercept=float(f"{intercept:.6g}"),
        slope=slope,
        task=task,
        total=total,
        recent=recent,
    )
