"""The stored evaluation, and whether anything that it rests on has changed since."""

from pydantic import ValidationError

from switchpoint.schemas.evaluation import EVALUATION_NAME, Evaluated
from switchpoint.schemas.policy import POLICY_NAME
from switchpoint.schemas.tables.evaluation import RESULTS
from switchpoint.stages.fit import MODEL_NAME
from switchpoint.stages.project import Project
from switchpoint.stages.stamps import stamp
from switchpoint.storage.database import Connection

_TABLES = ("setups", "prices", "tasks", "episodes", "calls", "outcome_corrections")


def load_evaluation(project: Project, con: Connection | None = None) -> Evaluated | None:
    """The last evaluation, unless the agent or a model has been replaced since."""
    try:
        found = Evaluated.model_validate_json(project.lake.read(EVALUATION_NAME) or b"")
    except ValidationError:
        return None
    return found if found.version == project.setup(con).version_of("live") else None


def still_current(project: Project, con: Connection) -> Evaluated | None:
    """The last evaluation, if another would only repeat it."""
    found = load_evaluation(project, con)
    if found is None or found.inputs != inputs(project, con):
        return None
    return found.model_copy(update={"bought": 0, "replaced": False})


def store(project: Project, con: Connection, result: Evaluated) -> None:
    before = load_evaluation(project, con)
    if before is None or before.results != result.results:
        rows = [{"version": result.version} | line.model_dump() for line in result.results]
        project.lake.append(RESULTS, rows)
    project.lake.write(EVALUATION_NAME, result.model_dump_json().encode())


def inputs(project: Project, con: Connection) -> str:
    return stamp(project, con, _TABLES, (MODEL_NAME, POLICY_NAME))
