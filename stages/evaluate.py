"""The `evaluate` stage: measure handoffs, freeze one policy, score it and give a verdict."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from switchpoint.fitting.board import Board, is_plain, runs_live
from switchpoint.fitting.candidates import CHEAP, STRONG, tacit_dial
from switchpoint.fitting.selection import Goal, select
from switchpoint.fitting.verdict import Question, doubt_about, findings, payback, verdict
from switchpoint.schemas.evaluation import Evaluated, EvaluationPlan
from switchpoint.schemas.model import Model
from switchpoint.schemas.policy import POLICY_NAME, Candidate
from switchpoint.schemas.setup import TASK_FILE, Setup
from switchpoint.stages.evaluation import notes
from switchpoint.stages.evaluation.contest import Contest
from switchpoint.stages.evaluation.documents import inputs, still_current, store
from switchpoint.stages.evaluation.documents import load_evaluation as load_evaluation
from switchpoint.stages.evaluation.market import Market, Unfinished
from switchpoint.stages.evaluation.policies import defender, deployable, freeze
from switchpoint.stages.evaluation.prices import priced_connection
from switchpoint.stages.evaluation.scorelines import scorelines
from switchpoint.stages.evaluation.scoring import score
from switchpoint.stages.evaluation.splits import read_splits
from switchpoint.stages.fit import load_model
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.session import Session
from switchpoint.stages.training_set import recipe_of
from switchpoint.stages.versions import require_collected
from switchpoint.storage.database import Connection, scalar


async def evaluate(session: Session, *, limit: int | None = None) -> Evaluated:
    """Buy at most `limit` forks and live runs. A second run on the same lake buys none."""
    await session.flush()
    project = session.project
    project.sync()
    con, assumed = _connect(project)
    return (
        still_current(project, con)
        or await _Evaluation(project, con, assumed, session, limit).run()
    )


def plan_evaluate(config: ProjectLike = None, *, limit: int | None = None) -> EvaluationPlan:
    """The most that `evaluate` would buy. It writes nothing and calls no model."""
    project = Project.open(config)
    con, assumed = _connect(project)
    if done := still_current(project, con):
        return EvaluationPlan(candidates=done.candidates)
    planning = _Evaluation(project, con, assumed, None, limit).plan()
    with ThreadPoolExecutor(1) as pool:  # the caller's thread may be running a loop already
        return pool.submit(asyncio.run, planning).result()


def can_run(project: Project, setup: Setup) -> bool:
    """Whether forks can be bought. Imported episodes have no agent to replay them."""
    config = project.config
    return bool(config.agent and config.cheap and config.strong) and setup.source == TASK_FILE


def _connect(project: Project) -> tuple[Connection, str | None]:
    con, assumed = priced_connection(project)
    setup = project.setup(con)
    if setup.cheap_version and can_run(project, setup):
        require_collected(project.config, setup)
    return con, assumed


class _Evaluation:
    def __init__(
        self,
        project: Project,
        con: Connection,
        assumed: str | None,
        session: Session | None,
        limit: int | None,
    ) -> None:
        config = project.config
        self.project, self.con, self.session, self.limit = project, con, session, limit
        self.setup = project.setup(con)
        runnable = can_run(project, self.setup)
        self.notes = [assumed] if assumed else []
        self.model, self.current = self._model(), defender(project, self.setup)
        also = [
            *(self.model.w if self.model else ()),
            *(self.current.signals if self.current else ()),
        ]
        self.splits = read_splits(self.con, self.setup.checkpoint, recipe_of(config), also)
        self.notes += notes.on_signals(config, self.splits.diagnostics)
        self.goal = Goal(config.budget.per_task, config.evaluate.margin, config.evaluate.min_saving)
        self.market = Market(project, self.con, session if runnable else None, limit)
        self.contest = Contest(config, self.goal, self.splits, self.market, runnable)
        self.result = Evaluated(
            status="unfinished",
            version=self.setup.version_of("live"),
            budget=self.goal.budget,
            margin=self.goal.margin,
            pairs=self.splits.counts,
        )

    async def run(self) -> Evaluated:
        result = self.result
        if not any(self.splits.counts.values()):
            return result.model_copy(update={"status": "no_pairs"})
        try:
            await self._decide()
        except Unfinished as stop:
            result.halt, result.halt_kind = str(stop), stop.halt.kind if stop.halt else None
        con = priced_connection(self.project)[0] if self.market.bought else self.con
        self._account(con)
        if result.status == "done" and not self.market.pending:
            result.inputs = inputs(self.project, con)
        if result.selected:
            store(self.project, con, result)
        return result

    async def plan(self) -> EvaluationPlan:
        if not self.contest.can_run or not len(self.splits.dev.pairs):
            return EvaluationPlan(
                notes=[*notes.on_signals(self.project.config, self.splits.diagnostics)]
            )
        await self.contest.prepare(self.model, self.current)
        await self.contest.measure()
        wanted, test = self.market.wanted, self.splits.test.pairs
        training = set(self.splits.train.task_ids)
        forks = [key.task_id in training for key in wanted if key.kept is not None]
        scored = self.current and not wanted and scalar(self.con, "SELECT count(*) FROM looks")
        runs = len(wanted) + (0 if scored else len(test))
        cost = sum(wanted.values()) + (0.0 if scored else float(test.strong.cost.sum()))
        if self.project.config.decider:
            self.notes.append("Each cascade also runs live on every development pair.")
        return EvaluationPlan(
            candidates=len(self.contest.board.candidates),
            forks={"train": sum(forks), "dev": forks.count(False), "test": runs - len(wanted)},
            live_runs=len(wanted) - len(forks),
            cost=cost * (1 if self.limit is None else min(self.limit / max(runs, 1), 1)),
            notes=self.notes,
        )

    async def _decide(self) -> None:
        result, splits = self.result, self.splits
        if len(splits.dev.pairs):
            selected, others, doubt = await self._select()
        else:
            selected, others = self.current or self._better_model(), [CHEAP, STRONG]
            doubt = Question(0, 0.0, self.goal.margin)
            self.notes.append("No development task has a pair yet, so no rule was compared.")
        result.replaced = freeze(self.project, self.setup, splits, selected)
        result.selected, result.policy_id = selected.name, selected.id
        result.policy_file = self.project.lake.path(POLICY_NAME)
        others = [other for other in others if other.id != selected.id]
        scored = await score(self.project, self.con, self.market, splits.test, selected, others)
        result.results += scored.lines
        if scored.comparisons:
            result.test, *result.baselines = scored.comparisons
        result.looks, result.status = scored.looks, "done"
        every = [split.pairs for split in (splits.train, splits.dev, splits.test)]
        styles = {*self.project.config.deployment.styles} - {"restart"}
        forked = self.contest.can_run and bool(styles)
        found = findings(every, self.goal, selected, doubt, result.test, forked)
        result.verdict = verdict(found)
        if len(splits.dev.pairs):
            set_aside = scored.set_aside + int((~self.contest.measured()[1]).sum())
            self.notes += notes.on_measuring(self.contest, set_aside)
        self.notes += notes.on_verdict(result, selected)

    def _better_model(self) -> Candidate:
        """With no development split, the training split chooses between the two models."""
        board, models = Board.of(self.splits.train.pairs, []), [CHEAP, STRONG]
        if not len(board.pairs):
            return STRONG if self.goal.budget is None else CHEAP
        return models[select(board.results(board.add(models)), models, self.goal)]

    async def _select(self) -> tuple[Candidate, list[Candidate], Question | None]:
        """The choice, the best of each family, and any doubt that more data would settle."""
        contest, config = self.contest, self.project.config
        await contest.prepare(self.model, self.current)
        await contest.measure()
        if self.session and config.decider and contest.can_run:
            from switchpoint.stages.cascades import trial

            tried = await trial(
                self.session,
                contest.try_out,
                contest.holds,
                strong=STRONG,
                handoff=contest.best_handoff(),
            )
            contest.admit(tried)
        chosen, board = contest.choose(), contest.board
        every = range(len(board.candidates))
        lines = scorelines(board, every, contest.results(every), "dev", config, chosen)
        self.result.results, self.result.candidates = lines, len(lines)
        self.notes += notes.on_restarts(contest, chosen)
        hopes = [i for i in every if lines[i].deployable and (lines[i].measured or contest.can_run)]
        doubt = doubt_about(
            contest.results(hopes), contest.candidates(hopes), hopes.index(chosen), self.goal
        )
        ranked = contest.best_of([i for i in every if lines[i].measured])
        best = {(lines[i].family, lines[i].style): board.candidates[i] for i in reversed(ranked)}
        others = sorted(
            (c for c in best.values() if not runs_live(c)), key=lambda c: not is_plain(c)
        )
        return board.candidates[chosen], others, doubt

    def _model(self) -> Model | None:
        if (model := load_model(self.project)) is None:
            self.notes.append("TACIT is not among the candidates: `switchpoint fit` comes first.")
            return None
        dial = tacit_dial(model)
        config, styles = self.project.config, self.project.config.deployment.styles
        probe = Candidate(name="", family="", rule=dial.rule, columns=dial.columns)
        if styles and not deployable(probe.model_copy(update={"style": styles[0]}), config):
            self.notes.append(
                "TACIT is not among the candidates: its model reads signals or features that "
                "[deployment] rules out. Run `switchpoint records` and `switchpoint fit` again."
            )
            return None
        return model

    def _account(self, con: Connection) -> None:
        result, used = self.result, self.market.used
        result.spent = round(scalar(con, "SELECT sum(cost) FROM spend") or 0.0, 9)
        result.forks = sum(key.kept is not None for key in used)
        result.live_runs, result.bought = len(used) - result.forks, self.market.bought
        result.measuring_cost = round(sum(used.values()), 9)
        dev = [line.cost for line in result.results if line.split == "dev"]
        result.all_live_cost = sum(dev) * self.splits.counts["dev"]
        result.payback_tasks = payback(result.spent, result.test)
        result.notes = self.notes
