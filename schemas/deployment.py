"""The [deployment] and [evaluate] tables of the config."""

from switchpoint.schemas.endpoint import Section


class Deployment(Section):
    """What production can do."""


class Evaluation(Section):
    """How candidates are compared."""
