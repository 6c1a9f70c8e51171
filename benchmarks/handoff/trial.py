"""One run of the product's own fitting, race and selection on tasks drawn from a world."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from benchmarks.handoff.deferral import deferring, run_live
from benchmarks.handoff.worlds import (
    FEATURES,
    KINDS_OF_TASK,
    READINGS,
    SIGNALS,
    World,
    finish,
    roll_out,
)
from switchpoint.fitting.board import Board, Prior, Results, is_plain
from switchpoint.fitting.candidates import build_candidates, deferrals
from switchpoint.fitting.estimator import DRAWS, Estimator, training_forks
from switchpoint.fitting.handoffs import Forks
from switchpoint.fitting.likelihood import Records
from switchpoint.fitting.naming import fit_model
from switchpoint.fitting.pairs import Arm, Pairs
from switchpoint.fitting.race import Race
from switchpoint.fitting.sample import Sample
from switchpoint.fitting.selection import Goal, prior_from, select
from switchpoint.fitting.verdict import Question, compare, doubt_about, findings, verdict
from switchpoint.schemas.deployment import Evaluation
from switchpoint.schemas.evaluation import Comparison, Verdict
from switchpoint.schemas.model import Column, Model
from switchpoint.schemas.policy import Candidate, Scored

COLUMNS = tuple(Column(name=name, feature=name, kind="number", fill=0.5) for name in FEATURES)


class Split:
    """Pairs as the product sees them, and the hidden states that forks start from."""

    def __init__(self, world: World, tasks: int, rng: np.random.Generator, group: int = 1) -> None:
        """Each `group` tasks in a row share their kind and whether they can be solved."""
        self.world, self.rng, self.spent = world, rng, 0.0
        groups = np.arange(tasks) // group
        self.kind = rng.integers(len(KINDS_OF_TASK), size=tasks)[groups]
        self.solvable = rng.random(tasks)[groups] < world.solvable[self.kind]
        cheap, strong = (roll_out(world, p, self.kind, rng) for p in (world.cheap, world.strong))
        self.state = cheap.state
        asked = (np.arange(world.steps) > 0) & (np.arange(world.steps) < cheap.steps[:, None])
        latest = {name: READINGS[cheap.reading, i] * asked for i, name in enumerate(SIGNALS)}
        self.pairs = Pairs(
            mode="after_action",
            sample=Sample(groups, np.ones(tasks)),
            cheap=Arm(cheap.success * self.solvable, cheap.cost),
            strong=Arm(strong.success * self.solvable, strong.cost),
            strong_steps=strong.steps * 1.0,
            checkpoints=cheap.steps - 1,
            paid=cheap.paid,
            latest=latest,
            columns=COLUMNS,
            x=KINDS_OF_TASK[self.kind],
        )

    def board(self) -> Board:
        return Board.of(self.pairs, list(self.world.taxes))

    def buy(self, board: Board, wanted: list[Forks]) -> None:
        for forks in wanted:
            style, rows, at = forks
            tax, state = self.world.taxes[style], self.state[rows, at]
            success, cost = finish(self.world, tax, self.kind[rows], state, at, self.rng)
            self.spent += float(cost.sum())
            result = Arm(success * self.solvable[rows], cost + self.pairs.paid[rows, at])
            board.tables[style].record(forks, result)

    def truth(self) -> Board:
        """A board with each handoff at its expectation given the hidden state: less noise."""
        board, pairs = self.board(), self.pairs
        cells = np.arange(pairs.width), self.kind[:, None], self.state
        for style, table in board.tables.items():
            success, cost = self.world.expected_handoff(style)
            rescale = self.solvable / self.world.solvable[self.kind]
            table.success[:, 1:-1] = (success[cells] * rescale[:, None])[:, 1:]
            table.cost[:, 1:-1] = (cost[cells] + pairs.paid)[:, 1:]
        return board

    def scored(self, candidate: Candidate) -> Comparison:
        """As `evaluate` scores the test split."""
        board = self.board()
        self.buy(board, board.forks_for(board.add([candidate])))
        return compare(board.results([0]), [candidate.name])[0]

    def records(self) -> Records:
        """The teacher marks the two checkpoints from which Cheap never got back on track."""
        pairs, last = self.pairs, self.pairs.checkpoints
        start = (
            np.where(pairs.reached & (self.state == 0), np.arange(pairs.width), 0).max(axis=1) + 1
        )
        marked = start <= last
        a = np.where(marked, start, 1)
        b = np.where(marked, np.minimum(a + 1, last), last)
        solved = pairs.strong.success == 1
        kind = np.where(solved, np.where(pairs.cheap.success == 1, "right", "interval"), "cure")
        elapsed = np.broadcast_to(np.arange(pairs.width), pairs.paid.shape)
        total, rows = np.stack([*pairs.total.values(), elapsed], axis=2), np.arange(len(pairs))
        lower = total[rows, np.where(kind == "right", last, a - 1)]
        return Records.of(kind, pairs.x, lower, total[rows, b])

    def model(self) -> Model:
        return fit_model(self.records(), COLUMNS, [*SIGNALS, "elapsed"])


@dataclass(frozen=True)
class Choice:
    selected: Candidate
    dev: Results
    """Of every candidate."""
    doubt: Question | None
    board: Board
    finalists: list[int]
    spent: float
    """On training and development forks."""


class Trial:
    """The steps of `evaluate`, with its default settings."""

    def __init__(self, train: Split, dev: Split, goal: Goal) -> None:
        self.train, self.dev, self.goal, self.model = train, dev, goal, train.model()
        pairs, board = train.pairs, train.board()
        draws = train.rng.random((len(pairs), len(DRAWS)))
        stored = dict.fromkeys(train.world.taxes, np.zeros_like(pairs.reached))
        train.buy(board, training_forks(pairs, stored, draws, Evaluation().training_forks))
        self._estimator = Estimator(pairs, board.tables)
        self._estimator.fill(pairs, board.tables)
        self.candidates = build_candidates(board, self._dev_board(), self.model, goal)
        self.deferrals = deferrals(pairs, self.model, goal, "raw")
        self._prior = prior_from(board, self.candidates, dev.pairs.sample.groups)

    def choose(self, restarts: bool = True) -> Choice:
        """`restarts` is whether the deployment declares them safe."""
        allowed = np.array([restarts or c.style != "restart" for c in self.candidates])
        candidates = list(compress(self.candidates, allowed))
        board, before = self._dev_board(), self.dev.spent
        prior = self._prior and Prior(*(values[allowed] for values in self._prior))
        every = board.add(candidates, prior)
        race = Race(board, every, self.goal)
        for wanted in race.rounds():
            self.dev.buy(board, wanted)
        finalists = [candidates[index] for index in race.running]
        chosen = race.running[select(board.results(race.running), finalists, self.goal)]
        results, spent = board.results(every), self.train.spent + self.dev.spent - before
        doubt = None
        if is_plain(candidates[chosen]):
            doubt = doubt_about(results, candidates, chosen, self.goal)
        return Choice(candidates[chosen], results, doubt, board, race.running, spent)

    def choose_with_deferral(self, choice: Choice) -> Candidate:
        """The choice when `step_deferral` adds its live runs to the finalists."""
        board, dev, finalists = choice.board, self.dev, list(choice.finalists)
        for index in board.add(self.deferrals):
            rule = board.candidates[index].rule
            assert isinstance(rule, Scored)
            success, cost = run_live(dev.world, deferring(rule), dev.kind, dev.rng)
            board.record_live(index, np.arange(len(cost)), Arm(success * dev.solvable, cost))
            finalists.append(index)
        candidates = [board.candidates[index] for index in finalists]
        return candidates[select(board.results(finalists), candidates, self.goal)]

    def verdict(self, choice: Choice, test: Split) -> Verdict:
        splits = [split.pairs for split in (self.train, self.dev, test)]
        scored = test.scored(choice.selected)
        return verdict(findings(splits, self.goal, choice.selected, choice.doubt, scored))

    def _dev_board(self) -> Board:
        board = self.dev.board()
        self._estimator.fill(board.pairs, board.tables)
        return board
