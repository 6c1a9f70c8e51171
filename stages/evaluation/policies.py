"""What the declared deployment allows, and reading and writing the frozen policy."""

import logging

from switchpoint.fitting.board import is_plain, runs_live
from switchpoint.labeling.signals import ELAPSED
from switchpoint.schemas.config import Config
from switchpoint.schemas.deployment import Style
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.policy import POLICY_NAME, Candidate, Mix, Policy, Scored, parse_policy
from switchpoint.schemas.setup import Setup
from switchpoint.stages.evaluation.splits import Splits
from switchpoint.stages.project import Project
from switchpoint.stages.shadow import shadow_version

log = logging.getLogger("switchpoint")


def style_of(candidate: Candidate) -> Style | None:
    """None where the candidate decides before any call, so that no style is needed."""
    rule = candidate.rule
    at_once = isinstance(rule, Mix) or (isinstance(rule, Scored) and rule.scores[-1].last == 0)
    return None if at_once else candidate.style


def needs_forks(candidate: Candidate) -> bool:
    return style_of(candidate) in ("raw", "trimmed") and not runs_live(candidate)


def deployable(candidate: Candidate, config: Config) -> bool:
    """Whether production has the style, signals, features and endpoints that it needs."""
    declared, cascade = config.deployment, candidate.cascade
    if is_plain(candidate):
        return True
    return (
        style_of(candidate) in (None, *declared.styles)
        and (declared.signals is None or {*candidate.signals} <= {*declared.signals, ELAPSED})
        and (declared.features or not candidate.columns)
        and (candidate.permanent or config.evaluate.step_deferral)
        and (not cascade or (bool(config.decider) and cascade.version == shadow_version(config)))
    )


def current_policy(project: Project) -> Policy | None:
    if (data := project.lake.read(POLICY_NAME)) is None:
        return None
    try:
        return parse_policy(data, project.lake.path(POLICY_NAME))
    except UserError as error:
        log.warning("%s; it will be replaced", error)
        return None


def defender(project: Project, setup: Setup) -> Candidate | None:
    """The current policy, if it was measured on these versions and can still be deployed."""
    policy = current_policy(project)
    if not policy or policy.version != setup.version_of("live"):
        return None
    candidate = Candidate(**{name: getattr(policy, name) for name in Candidate.model_fields})
    return candidate if deployable(candidate, project.config) else None


def freeze(project: Project, setup: Setup, splits: Splits, selected: Candidate) -> bool:
    """Write policy.json, and say whether its decisions changed."""
    unused = {"teacher"} if selected.cascade else {"teacher", "decider"}
    endpoints = {role: e for role, e in project.config.endpoints.items() if role not in unused}
    policy = Policy(
        **dict(selected),
        checkpoint=setup.checkpoint,
        max_steps=setup.max_steps,
        logprob_scope=splits.logprob_scope,
        primer=splits.primer,
        cheap_model=setup.cheap_model,
        strong_model=setup.strong_model,
        endpoints=endpoints,
        version=setup.version_of("live"),
    )
    before = current_policy(project)
    if policy != before:
        project.lake.write(POLICY_NAME, policy.dumps())
    return before is None or before.id != policy.id
