"""The [teacher] table of the config."""

from switchpoint.schemas.endpoint import Endpoint


class Teacher(Endpoint):
    """The model that marks handoff windows."""
