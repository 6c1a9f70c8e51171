"""Each candidate's result on each pair of one split, from pairs, forks and live runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from switchpoint.fitting.handoffs import Forks, Handoffs
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import (
    Arm,
    Pairs,
    first_reaching,
    peaks,
    threshold_of,
    with_threshold,
)
from switchpoint.fitting.sample import Flags, Ints, Sample
from switchpoint.schemas.deployment import Style
from switchpoint.schemas.policy import Candidate, Mix


class Prior(NamedTuple):
    """What the training split says of each candidate's gain over a mix."""

    gains: Floats
    trust: Floats
    """Its weight when candidates are ranked."""
    credit: Floats
    """How much of the proof of a gain it supplies."""


class Results(NamedTuple):
    """(candidates, pairs), beside the two models alone on the same pairs."""

    success: Floats
    cost: Floats
    measured: Flags
    sample: Sample
    cheap: Arm
    strong: Arm
    prior: Prior

    def on(self, rows: Any) -> "Results":
        """The same candidates on some of the pairs."""
        cheap, strong = (
            Arm(arm.success[rows], arm.cost[rows]) for arm in (self.cheap, self.strong)
        )
        tables = self.success[:, rows], self.cost[:, rows], self.measured[:, rows]
        return Results(*tables, self.sample.take(rows), cheap, strong, self.prior)


@dataclass
class Board:
    """Candidates are known by their position, in the order in which they were added."""

    pairs: Pairs
    tables: dict[Style, Handoffs]
    candidates: list[Candidate] = field(default_factory=list)
    _switches: list[Ints] = field(default_factory=list)
    _priors: list[tuple[float, ...]] = field(default_factory=list)
    _live: dict[int, Arm] = field(default_factory=dict)

    @classmethod
    def of(cls, pairs: Pairs, styles: Sequence[Style]) -> "Board":
        """With only what the pairs themselves measure. Restarts are free, so always there."""
        every: list[Style] = [*styles, "restart"]
        return cls(pairs, {style: Handoffs.from_pairs(pairs, style) for style in every})

    def add(self, candidates: Sequence[Candidate], prior: Prior | None = None) -> list[int]:
        """Enter candidates. Neighbours that differ only in their threshold share the work."""
        shape, peak = None, np.empty(0)
        for candidate in candidates:
            rule = candidate.rule
            if isinstance(rule, Mix):
                switches = np.full(len(self.pairs), 0 if rule.share == 1 else self.pairs.width)
            else:
                if shape != (shape := (with_threshold(rule, 1.0), candidate.columns)):
                    peak = peaks(rule, candidate.columns, self.pairs)
                switches = first_reaching(peak, threshold_of(rule))
            self._switches.append(switches)
        self.candidates += candidates
        self._priors += zip(*prior, strict=True) if prior else [(0.0, 0.0, 0.0)] * len(candidates)
        return list(range(len(self.candidates) - len(candidates), len(self.candidates)))

    def switches(self, index: int) -> Ints:
        """The checkpoint of the candidate's handoff on each pair, or `width` for none."""
        return self._switches[index]

    def forks_for(self, indices: Sequence[int], rows: Any = slice(None)) -> list[Forks]:
        """The forks that these candidates still need on these pairs."""
        wanted = []
        chosen = np.arange(len(self.pairs))[rows]
        for style, table in self.tables.items():
            needed = np.zeros(table.measured.shape, dtype=bool)
            for index in indices:
                if self.candidates[index].style == style and not runs_live(self.candidates[index]):
                    needed[chosen, self._switches[index][chosen]] = True
            if (cells := np.nonzero(needed & ~table.measured))[0].size:
                wanted.append(Forks(style, cells[0], cells[1]))
        return wanted

    def record_live(self, index: int, rows: Ints, results: Arm) -> None:
        """Live runs take the place of forks on these pairs. NaN stands for no outcome."""
        unknown = np.full((2, len(self.pairs)), np.nan)
        live = self._live.setdefault(index, Arm(*unknown))
        live.success[rows], live.cost[rows] = results

    def results(self, indices: Sequence[int]) -> Results:
        pairs, shape = self.pairs, (len(indices), len(self.pairs))
        success, cost, measured = np.empty(shape), np.empty(shape), np.empty(shape, dtype=bool)
        for place, index in enumerate(indices):
            success[place], cost[place], measured[place] = self._result(index)
        prior = Prior(*np.array([self._priors[index] for index in indices]).reshape(-1, 3).T)
        return Results(success, cost, measured, pairs.sample, pairs.cheap, pairs.strong, prior)

    def handoff_share(self, index: int) -> float | None:
        candidate = self.candidates[index]
        if index in self._live:
            return None
        if isinstance(candidate.rule, Mix):
            return candidate.rule.share
        return float(self.pairs.sample.mean(self._switches[index] < self.pairs.width))

    def _result(self, index: int) -> tuple[Floats, Floats, Flags]:
        pairs, candidate = self.pairs, self.candidates[index]
        if isinstance(candidate.rule, Mix):  # its mean over the draw, as both arms are known
            share = candidate.rule.share
            success, cost = (
                (1 - share) * cheap + share * strong
                for cheap, strong in zip(pairs.cheap, pairs.strong, strict=True)
            )
            measured = np.ones(len(pairs), dtype=bool)
        else:
            table = self.tables.get(candidate.style, self.tables["restart"])  # as for a task router
            cells = np.arange(len(pairs)) * (pairs.width + 1) + self._switches[index]
            success, cost = table.success.take(cells), table.cost.take(cells)
            measured = table.measured.take(cells)
        measured &= not runs_live(candidate)
        if (live := self._live.get(index)) is not None:
            ran = ~np.isnan(live.success)
            success[ran], cost[ran], measured[ran] = live.success[ran], live.cost[ran], True
        return success, cost, measured


def runs_live(candidate: Candidate) -> bool:
    """Whether no fork can measure it, because Cheap's own episode is not a prefix of its run."""
    return candidate.cascade is not None or not candidate.permanent


def is_plain(candidate: Candidate) -> bool:
    """Whether it uses no evidence: Cheap, Strong or a random mix of them."""
    return isinstance(candidate.rule, Mix) and candidate.cascade is None
