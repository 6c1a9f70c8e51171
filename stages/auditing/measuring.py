"""The part of an audit that is paid for."""

from pydantic import BaseModel

from switchpoint.stages.asking import Estimate
from switchpoint.stages.auditing.opinions import ask_opinions, plan_opinions
from switchpoint.stages.auditing.ranking import Audit, audit
from switchpoint.stages.auditing.verification import ForkPlan, ForkStyle, buy_forks, plan_forks
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.session import Session


class AuditPlan(BaseModel):
    second_opinions: Estimate | None
    verify: ForkPlan | None

    @property
    def buys(self) -> bool:
        opinions, forks = self.second_opinions, self.verify
        return bool((opinions and opinions.pairs) or (forks and forks.forks))


def plan_audit(
    config: ProjectLike = None,
    *,
    second_opinion: int = 0,
    verify: int = 0,
    limit: int | None = None,
    style: ForkStyle = "raw",
) -> AuditPlan:
    """What `audit_teacher` would buy. It writes nothing and calls no model."""
    project = Project.open(config)
    return AuditPlan(
        second_opinions=plan_opinions(project, second_opinion, limit) if second_opinion else None,
        verify=plan_forks(project, verify, limit, style) if verify else None,
    )


async def audit_teacher(
    session: Session,
    *,
    second_opinion: int = 0,
    verify: int = 0,
    limit: int | None = None,
    style: ForkStyle = "raw",
) -> Audit:
    """Audit with this many windows asked again, and forked. What is stored is not bought again."""
    before = session.purse.spent
    session.project.sync()
    halt = await ask_opinions(session, second_opinion, limit) if second_opinion else None
    if verify and not halt:
        halt = await buy_forks(session, verify, limit, style)
    result = audit(session.project, style=style)
    result.spent = session.purse.spent - before
    if halt:
        result.halt, result.halt_kind = halt.message, halt.kind
    return result
