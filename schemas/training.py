"""The [fit] table of the config."""

from switchpoint.schemas.endpoint import Section


class Training(Section):
    """How records are built and fitted."""
