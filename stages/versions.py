"""The versions that a config asks for, against those that the lake holds."""

from switchpoint.agents.loading import revision
from switchpoint.schemas.config import Config
from switchpoint.schemas.jsontext import digest
from switchpoint.schemas.setup import TASK_FILE, Setup


def wanted_setup(config: Config, stored: Setup) -> Setup:
    """The setup that a collection with this config makes current."""
    agent = revision(config)
    cheap, strong = config.endpoint("cheap"), config.endpoint("strong")
    sides = {name: endpoint.version for name, endpoint in config.side.items()}
    return Setup(
        source=TASK_FILE,
        agent_revision=agent,
        max_steps=config.max_steps,
        cheap_model=cheap.model,
        cheap_version=digest(agent, config.max_steps, cheap.version, sides),
        strong_model=strong.model,
        strong_version=digest(agent, config.max_steps, strong.version, sides),
        teacher_version=stored.teacher_version,
        checkpoint=config.checkpoint,
        repeats=config.repeats,
        on_agent_error=config.on_agent_error,
    )


def edits(stored: Setup, wanted: Setup) -> list[str]:
    """In the user's words, what changed that makes stored episodes stale."""
    if stored.cheap_version is None:
        return []
    if stored.source != wanted.source:
        return ["the lake's episodes were imported"]
    found = []
    if stored.agent_revision != wanted.agent_revision:
        found.append(
            f"the agent changed (if it behaves as before, set agent_revision = "
            f'"{(stored.agent_revision or "").partition("+")[0]}")'
        )
    if stored.max_steps != wanted.max_steps:
        found.append(f"max_steps was {stored.max_steps}")
    arms = [arm for arm in ("cheap", "strong") if stored.version_of(arm) != wanted.version_of(arm)]
    return found or [
        f"the model or sampling of [{arm}], or of a side endpoint, changed" for arm in arms
    ]


def require_collected(config: Config, stored: Setup) -> Setup:
    """Forks and live runs must use the agent and models of the episodes they are compared with."""
    if stored.cheap_version is None:
        raise config.error("nothing is collected yet; run `switchpoint collect` first")
    if changes := edits(stored, wanted_setup(config, stored)):
        raise config.error(f"{'; '.join(changes)}; run `switchpoint collect` first")
    return stored
