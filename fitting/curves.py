"""A rule's success and cost at every threshold, in one pass over the training pairs."""

from dataclasses import dataclass

import numpy as np

from switchpoint.fitting.handoffs import Handoffs
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Pairs


@dataclass(frozen=True)
class Curve:
    """One entry for each setting that makes different decisions, from the most reluctant."""

    setting: Floats
    success: Floats
    cost: Floats
    share: Floats
    """Of tasks handed off."""


def threshold_curve(peak: Floats, pairs: Pairs, table: Handoffs) -> Curve:
    """Lowering the threshold past a pair's record score moves its handoff to that checkpoint."""
    before = np.column_stack([np.full(len(peak), -np.inf), peak[:, :-1]])
    rows, at = np.nonzero(peak > before)
    is_last = np.r_[rows[1:] != rows[:-1], True][: len(rows)]
    later = np.where(is_last, pairs.width, np.roll(at, -1))
    order = np.argsort(-peak[rows, at])
    scores = peak[rows, at][order]
    ends = np.flatnonzero(np.diff(scores, append=-np.inf) < -1e-9)
    below = np.r_[scores[1:], scores[-1:] - np.maximum(np.abs(scores[-1:]), 1e-9)]

    def running(changes: Floats) -> Floats:
        return np.asarray(np.cumsum((changes * pairs.sample.share[rows])[order])[ends])

    success, cost = (
        pairs.sample.mean(values[:, -1]) + running(values[rows, at] - values[rows, later])
        for values in (table.success, table.cost)
    )
    return Curve((scores + below)[ends] / 2, success, cost, running(is_last * 1.0))


def mix_curve(pairs: Pairs) -> Curve:
    share = np.arange(1, 200) / 200
    success, cost = (
        pairs.sample.mean(cheap) + share * pairs.sample.mean(strong - cheap)
        for cheap, strong in zip(pairs.cheap, pairs.strong, strict=True)
    )
    return Curve(share, success, cost, share)
