"""From the training and development splits to one selected candidate."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from switchpoint.fitting.board import Board, Results, is_plain, runs_live
from switchpoint.fitting.candidates import build_candidates, deferrals, named_apart
from switchpoint.fitting.estimator import DRAWS, Estimator, training_forks
from switchpoint.fitting.race import Race
from switchpoint.fitting.sample import Flags
from switchpoint.fitting.selection import Goal, margin_guard, prior_from, ranking, select
from switchpoint.policy.rules import draw
from switchpoint.schemas.config import Config
from switchpoint.schemas.deployment import Style
from switchpoint.schemas.evaluation import Scoreline
from switchpoint.schemas.model import Model
from switchpoint.schemas.policy import Candidate
from switchpoint.stages.evaluation.market import MOST_LOST, Market
from switchpoint.stages.evaluation.policies import deployable, needs_forks
from switchpoint.stages.evaluation.scorelines import scorelines
from switchpoint.stages.evaluation.splits import Splits

LIVE_SHORTLIST = 6
"""Candidates that run live where forks do not replay. Each costs a whole run of those tasks."""


@dataclass
class Contest:
    """Call `prepare`, then `measure`, then `choose`. Candidates are known by their position."""

    config: Config
    goal: Goal
    splits: Splits
    market: Market
    can_run: bool
    """False with no agent or endpoints: only what the pairs measure can be selected then."""
    finalists: list[int] = field(default_factory=list)
    board: Board = field(init=False)
    _entrants: list[int] = field(default_factory=list)
    _current: int | None = None

    async def prepare(self, model: Model | None, current: Candidate | None) -> None:
        """Fit the rules, on training forks where they can be had."""
        train, dev = self.splits.train.pairs, self.splits.dev.pairs
        declared = self.config.deployment.styles
        styles: list[Style] = [style for style in ("raw", "trimmed") if style in declared]
        styles = styles if self.can_run else styles[:1]  # their estimates would be the same
        trained, self.board = Board.of(train, styles), Board.of(dev, styles)
        if self.can_run and styles:
            await self._fork_training_pairs(trained, styles)
        estimator = Estimator(train, trained.tables)
        for board in (trained, self.board):
            estimator.fill(board.pairs, board.tables)
        found = build_candidates(trained, self.board, model, self.goal)
        if current and current.id not in {candidate.id for candidate in found}:
            current, *found = named_apart([current, *found])
        entered = self.board.add(found, prior_from(trained, found, dev.sample.groups))
        self._entrants = [i for i in entered if deployable(found[i], self.config)]
        if self.can_run and self.config.evaluate.step_deferral and styles:
            live = deferrals(train, model, self.goal, styles[0])
            self.finalists += self.board.add([c for c in live if deployable(c, self.config)])
        # The current policy stays out of the race, so that replacing it changes no purchase.
        if current and (self.can_run or not runs_live(current)):
            if self._position(current) is None:
                prior = prior_from(trained, [current], dev.sample.groups)
                self.board.add([current], None if runs_live(current) else prior)
            self._current = self._position(current)

    async def measure(self) -> None:
        """Buy the forks that can change the choice, and live runs where forks cannot serve."""
        board, dev = self.board, self.splits.dev
        running = self._entrants
        if self.can_run:
            race = Race(board, self._entrants, self.goal)
            for wanted in race.rounds():
                await self.market.forks(dev, board, wanted)
            running = race.running
        current = [] if self._current is None else [self._current]
        self.finalists = sorted({*self.finalists, *running, *current})
        if self.can_run:
            await self.market.forks(dev, board, board.forks_for(current))
            for index in self.finalists:
                if runs_live(board.candidates[index]):
                    await self.market.live(dev, board, index, np.arange(len(dev.pairs)))
            await self._run_live_where_astray(current)
        self.market.enter_stored(dev, board)

    def choose(self) -> int:
        """The selected candidate."""
        finalists, rows = self.measured()
        current = finalists.index(self._current) if self._current in finalists else None
        results = self.board.results(finalists).on(rows)
        return finalists[select(results, self.candidates(finalists), self.goal, current)]

    def measured(self) -> tuple[list[int], Flags]:
        """The finalists that are measured, and the pairs on which all of them have an outcome."""
        known = self.board.results(self.finalists).measured
        enough = known.mean(axis=1) >= (1 - MOST_LOST if self.can_run else 1)
        rows = known[enough].all(axis=0)
        if rows.mean() < 1 - 2 * MOST_LOST:  # each lost other pairs, so keep the complete ones
            enough, rows = known.all(axis=1), rows | True
        return [index for index, kept in zip(self.finalists, enough, strict=True) if kept], rows

    def candidates(self, indices: Sequence[int]) -> list[Candidate]:
        return [self.board.candidates[index] for index in indices]

    def results(self, indices: Sequence[int]) -> Results:
        """On the pairs that the choice rests on."""
        return self.board.results(indices).on(self.measured()[1])

    def best_of(self, indices: Sequence[int]) -> list[int]:
        """These candidates from the best to the worst."""
        order = ranking(self.results(indices), self.candidates(indices), self.goal)
        return [indices[place] for place in order]

    def best_handoff(self) -> Candidate | None:
        """The best measured rule, for a cascade to go in front of."""
        rules = [i for i in self.measured()[0] if _is_rule(self.board.candidates[i])]
        return self.board.candidates[self.best_of(rules)[0]] if rules else None

    async def try_out(self, candidate: Candidate) -> Scoreline:
        """Run a further candidate live. It is listed, but selected only if it is `admit`ted."""
        dev, index = self.splits.dev, self._position(candidate)
        index = self.board.add([candidate])[0] if index is None else index
        if runs_live(candidate):
            await self.market.live(dev, self.board, index, np.arange(len(dev.pairs)))
        results = self.board.results([index])
        ran = results.on(results.measured[0]) if results.measured.any() else results
        return scorelines(self.board, [index], ran, "dev", self.config)[0]

    def holds(self, candidate: Candidate, baseline: Candidate) -> bool:
        """Whether a measured candidate is within the margin of another, with room for chance."""
        both = self.board.results([self._position(c) or 0 for c in (candidate, baseline)])
        rows = both.measured.all(axis=0)
        if rows.mean() < 1 - MOST_LOST:
            return False
        both = both.on(rows)
        difference, margin = both.success[0] - both.success[1], self.goal.margin
        guard = margin_guard(both.sample.error(difference, 1.0), margin)
        return bool(both.sample.mean(difference) + margin >= guard - 1e-12)

    def admit(self, candidates: Sequence[Candidate]) -> None:
        positions = (self._position(candidate) for candidate in candidates)
        self.finalists = sorted({*self.finalists, *(p for p in positions if p is not None)})

    def _position(self, candidate: Candidate) -> int | None:
        wanted = candidate.id
        return next((i for i, c in enumerate(self.board.candidates) if c.id == wanted), None)

    async def _fork_training_pairs(self, board: Board, styles: list[Style]) -> None:
        split, limit = self.splits.train, self.config.evaluate.training_forks
        names = [f"{task}/{i}" for task, i in zip(split.task_ids, split.repeats, strict=True)]
        draws = np.array([[draw(name, what) for what in DRAWS] for name in names])
        stored = {style: self.market.stored_forks(split, style) for style in styles}
        wanted = training_forks(split.pairs, stored, draws.reshape(-1, len(DRAWS)), limit)
        await self.market.forks(split, board, wanted)

    async def _run_live_where_astray(self, current: list[int]) -> None:
        """Run a shortlist live on each pair that does not replay.

        That includes pairs on which the rule never fired: a second try for only the others would
        flatter it.
        """
        board, dev = self.board, self.splits.dev
        rows = np.flatnonzero(self.market.astray(dev))
        forking = [index for index in self.finalists if needs_forks(board.candidates[index])]
        if not len(rows) or not forking:
            return
        results, candidates = board.results(forking), self.candidates(forking)
        order = [forking[place] for place in ranking(results, candidates, self.goal)]
        kinds = {(board.candidates[i].family, board.candidates[i].style): i for i in order[::-1]}
        shortlist = [index for index in order if index in kinds.values()][:LIVE_SHORTLIST]
        shortlist += [index for index in current if index in forking]
        self.finalists = [i for i in self.finalists if i in shortlist or i not in forking]
        for index in sorted(set(shortlist)):
            await self.market.live(dev, board, index, rows)


def _is_rule(candidate: Candidate) -> bool:
    return not is_plain(candidate) and not runs_live(candidate)
