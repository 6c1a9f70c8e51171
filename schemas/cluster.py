"""The [cluster] table of the config."""

from switchpoint.schemas.endpoint import Section


class Cluster(Section):
    """Where shards run."""
