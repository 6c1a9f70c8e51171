"""Live tests of delegation for `evaluate`: each point alone, their combination, both together.

Points that pass alone can fail together, so nothing is offered for selection but what was itself
measured to be cheaper, and no worse within the margin, than the same policy without it.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from switchpoint.fitting.candidates import CHEAP
from switchpoint.schemas.cascade import Cascade, Llm
from switchpoint.schemas.evaluation import Scoreline
from switchpoint.schemas.policy import Candidate
from switchpoint.schemas.thresholds import Thresholds
from switchpoint.stages.project import Project
from switchpoint.stages.session import Session
from switchpoint.stages.thresholds import is_shadowed, thresholds

log = logging.getLogger("switchpoint")

Measure = Callable[[Candidate], Awaitable[Scoreline]]
Holds = Callable[[Candidate, Candidate], bool]
ByLlm = dict[Llm, dict[str, float]]

TESTED = "thresholds-tested.json"
MOST_UNITS = 6  # tested in front of each LLM; each costs a run of the development split
SAME_COVERAGE = 0.05


async def trial(
    session: Session,
    measure: Measure,
    holds: Holds,
    *,
    strong: Candidate,
    handoff: Candidate | None,
) -> list[Candidate]:
    """The cascades that passed: in front of Strong, of the handoff, and of a Cheap that will do."""
    await session.flush()
    if (fitted := _thresholds_to_test(session.project)) is None:
        return []
    before_strong = _Trial(fitted, measure, holds, strong, "cascade")
    await before_strong.run("strong", {})
    passed = before_strong.passed
    if handoff:
        both = _Trial(fitted, measure, holds, handoff, "both")
        await both.run("cheap", before_strong.best)
        passed += both.passed
    await measure(CHEAP)
    if holds(CHEAP, strong):
        before_cheap = _Trial(fitted, measure, holds, CHEAP, "cascade")
        await before_cheap.run("cheap", {})
        passed += before_cheap.passed
    return passed


def units(fitted: Thresholds, llm: Llm) -> list[dict[str, float]]:
    """The smallest sets of thresholds that save a call, the most promising first.

    A typed choice is one by itself. An argument saves nothing without its tool and `stop`.
    """
    points = {p.point: p for p in fitted.points if p.llm == llm}
    taus = {name: p.threshold for name, p in points.items() if p.threshold is not None}
    found = sorted({tuple(unit) for point in points.values() for unit in point.calls})
    found.sort(key=lambda unit: -min(points[name].saving_per_task or 0.0 for name in unit))
    return [{name: taus[name] for name in unit} for unit in found[:MOST_UNITS]]


@dataclass
class _Trial:
    """Cascades in front of one `base` policy."""

    fitted: Thresholds
    measure: Measure
    holds: Holds
    base: Candidate
    family: str
    passed: list[Candidate] = field(default_factory=list)
    best: ByLlm = field(default_factory=dict)  # the thresholds of the cheapest that passed
    _least_cost: float = float("inf")
    _verdicts: dict[str, bool] = field(default_factory=dict)

    async def run(self, llm: Llm, proven: ByLlm) -> None:
        """Test `llm`'s points alone, then those that passed together with the `proven` ones."""
        together: dict[str, float] = {}
        for unit in units(self.fitted, llm):
            if await self._passes({llm: unit}):
                together |= unit
        combination = proven | ({llm: together} if together else {})
        if combination and not await self._passes(combination) and proven:
            await self._passes(proven)

    async def _passes(self, by_llm: ByLlm) -> bool:
        candidate = self._candidate(by_llm)
        if candidate.id not in self._verdicts:
            without, cost = (
                (await self.measure(self.base)).cost,
                (await self.measure(candidate)).cost,
            )
            self._verdicts[candidate.id] = cost < without and self.holds(candidate, self.base)
            if self._verdicts[candidate.id]:
                self.passed.append(candidate)
                if cost < self._least_cost:
                    self.best, self._least_cost = by_llm, cost
        return self._verdicts[candidate.id]

    def _candidate(self, by_llm: ByLlm) -> Candidate:
        fitted = self.fitted
        cascade = Cascade(
            decider=fitted.decider or "",
            version=fitted.version,
            asking=fitted.asking,
            thresholds=by_llm,
        )
        lists = (f"{llm.title()}'s {', '.join(sorted(by_llm[llm]))}" for llm in sorted(by_llm))
        name = f"delegate {'; '.join(lists)}"
        if self.family == "both":
            name = f"{self.base.name} + {name}"
        return self.base.model_copy(
            update={"name": name, "family": self.family, "cascade": cascade}
        )


def _thresholds_to_test(project: Project) -> Thresholds | None:
    """The fitted thresholds; or those tested before, if more data has hardly moved them.

    Any change of a threshold is a new policy, whose live runs would all be bought again.
    """
    if not is_shadowed(project, project.connect()):
        log.warning("no delegation was tested: run `switchpoint shadow` for this [decider] first")
        return None
    fitted, stored = thresholds(project), project.lake.read(TESTED)
    if stored and _much_the_same(before := Thresholds.model_validate_json(stored), fitted):
        return before
    project.lake.write(TESTED, fitted.model_dump_json().encode())
    return fitted


def _much_the_same(before: Thresholds, now: Thresholds) -> bool:
    old, new = ({(p.llm, p.point): p for p in each.points if p.calls} for each in (before, now))
    return (before.version, before.rule, old.keys()) == (now.version, now.rule, new.keys()) and all(
        abs(old[key].coverage - new[key].coverage) <= SAME_COVERAGE
        and old[key].calls == new[key].calls
        for key in new
    )
