"""What a handoff at each checkpoint gives: measured where known, estimated elsewhere."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Arm, Pairs
from switchpoint.fitting.sample import Flags, Ints
from switchpoint.schemas.deployment import Style


class Forks(NamedTuple):
    """Forks of one style, each named by its pair's row and its checkpoint."""

    style: Style
    rows: Ints
    checkpoints: Ints


@dataclass(frozen=True)
class Handoffs:
    """Tables of one style, (n, width + 1). The first column is Strong alone, the last Cheap."""

    success: Floats
    cost: Floats
    measured: Flags

    @classmethod
    def from_pairs(cls, pairs: Pairs, style: Style) -> "Handoffs":
        """A restart is Strong's own rollout after Cheap's prefix, so the pairs measure it.

        So is a handoff that keeps nothing. Any other starts as a guess: Strong ends as it did
        alone, and is spared the kept steps only where Cheap was on its way to a success.
        """
        kept = pairs.kept(np.arange(pairs.width)) * (style != "restart")
        steps = np.maximum(pairs.strong_steps, 1)[:, None]
        left = np.maximum(steps - kept * pairs.cheap.success[:, None], 1) / steps
        cost = pairs.paid + pairs.strong.cost[:, None] * left
        success = np.broadcast_to(pairs.strong.success[:, None], cost.shape)
        return cls(
            np.column_stack([success, pairs.cheap.success]),
            np.column_stack([cost, pairs.cheap.cost]),
            np.tile(np.r_[kept == 0, True], (len(pairs), 1)),
        )

    def record(self, forks: Forks, results: Arm) -> None:
        """Enter measured forks. NaN stands for a fork with no outcome."""
        known = ~np.isnan(results.success)
        cells = forks.rows[known], forks.checkpoints[known]
        self.success[cells], self.cost[cells] = results.success[known], results.cost[known]
        self.measured[cells] = True


def evidence(pairs: Pairs, rows: Ints, checkpoints: Ints) -> Floats:
    """What a rule sees at these cells: t, then x, U(t) and the recent signals."""
    tables = [*pairs.total.values(), *pairs.recent.values()]
    return np.column_stack([checkpoints, pairs.x[rows], *(t[rows, checkpoints] for t in tables)])
