"""What `evaluate` found: its result, and the document that the report reads."""

from typing import Literal

from pydantic import BaseModel

from switchpoint.schemas.deployment import Style
from switchpoint.schemas.errors import HaltKind

EVALUATION_NAME = "evaluation.json"


class Interval(BaseModel):
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float


class Scoreline(BaseModel):
    """One candidate on one split: a row of the `results` view."""

    policy: str
    policy_id: str
    family: str
    style: Style | None  # none where Strong never sees Cheap's work
    split: Literal["dev", "test"]
    tasks: int
    success: float
    cost: float
    handoffs: float | None  # the share of tasks that reach Strong; unknown for live runs
    measured: bool  # false where any of its outcomes is an estimate
    deployable: bool = True
    frontier: bool = False  # no measured candidate is both cheaper and more successful
    selected: bool = False


class Comparison(BaseModel):
    """One policy on the test split. Differences are paired, in shares of tasks solved."""

    policy: str
    tasks: int
    groups: int
    success: Interval
    cost: Interval
    versus_strong: Interval
    versus_cheap: Interval
    versus_mix: Interval  # against a random mix of Cheap and Strong that costs the same
    saving: Interval  # Strong's cost a task less the policy's
    strong_cost: float


class Verdict(BaseModel):
    kind: Literal["route", "use_strong", "use_cheap", "collect"]
    headline: str
    reason: str
    more_tasks: int | None = None


class Evaluated(BaseModel):
    """`unfinished` means that a limit or an outage came first; the next run carries on."""

    status: Literal["done", "unfinished", "no_pairs"]
    version: str  # of the agent and both models
    inputs: str | None = None  # a hash of all that it rests on, once nothing is left to buy
    verdict: Verdict | None = None
    selected: str | None = None
    policy_id: str | None = None
    policy_file: str | None = None
    replaced: bool = False  # whether this run changed the policy's decisions
    budget: float | None = None
    margin: float
    pairs: dict[str, int] = {}  # by split
    candidates: int = 0
    results: list[Scoreline] = []
    test: Comparison | None = None
    baselines: list[Comparison] = []  # each family's best, where scoring it was free
    looks: int = 0  # times that the test split has been scored
    payback_tasks: int | None = None  # production tasks after which savings cover `spent`
    spent: float = 0.0  # by every stage so far
    forks: int = 0  # used by this evaluation, bought now or before
    live_runs: int = 0  # likewise
    bought: int = 0  # episodes run this time
    measuring_cost: float = 0.0  # of those forks and live runs
    all_live_cost: float = 0.0  # estimated, had each candidate run live on the development split
    notes: list[str] = []
    halt: str | None = None  # why it is unfinished
    halt_kind: HaltKind | None = None


class EvaluationPlan(BaseModel):
    """The most that `evaluate` would buy. Candidates that drop out early make it far less."""

    candidates: int = 0
    forks: dict[str, int] = {}  # by split
    live_runs: int = 0
    cost: float = 0.0  # an estimate
    notes: list[str] = []
