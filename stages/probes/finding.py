"""What a probe reports, and the calls that it may make."""

from typing import Literal

from pydantic import BaseModel

from switchpoint.endpoints.client import Client
from switchpoint.rollouts.control import Ask
from switchpoint.schemas.clock import new_id
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.stages.session import Session

NO_TASK = ""  # the task id of a probe's calls: they count as spend, and belong to no episode


class Finding(BaseModel):
    """`fail` means that a run would stop or store nothing, and `warn` that it would learn less."""

    subject: str  # a role, `tasks`, `agent` or `cluster`
    probe: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str | None = None


class Probe:
    """Makes the findings of one probe."""

    def __init__(self, subject: str, name: str) -> None:
        self._names = {"subject": subject, "probe": name}

    def ok(self, detail: str) -> Finding:
        return Finding(**self._names, status="ok", detail=detail)

    def warn(self, detail: str, fix: str) -> Finding:
        return Finding(**self._names, status="warn", detail=detail, fix=fix)

    def fail(self, detail: str, fix: str) -> Finding:
        return Finding(**self._names, status="fail", detail=detail, fix=fix)


def new_key() -> str:
    """A probe is never answered from the journal."""
    return f"check-{new_id()}"


def impatient(endpoint: Endpoint) -> Endpoint:
    """A night waits out a fault; someone at a terminal wants to hear of it."""
    return endpoint.model_copy(update={"retries": min(endpoint.retries, 1)})


def client(session: Session, role: str) -> Client:
    return session.client(role, impatient(session.config.endpoint(role)))


def asker(session: Session, role: str, endpoint: Endpoint | None = None) -> Ask:
    endpoint = impatient(endpoint or session.config.endpoint(role))
    return session.asker(role, new_key(), NO_TASK, endpoint)
