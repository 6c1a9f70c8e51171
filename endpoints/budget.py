"""The cap on what all roles spend in any 24 hours."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterable

from switchpoint.schemas.errors import Halt
from switchpoint.schemas.text import figure

DAY = 86_400 + 60  # charges are kept by the minute, so the window errs on the long side
_SLACK = 1e-9  # sums of prices are not exact


class Purse:
    """Money is reserved before each call and settled after it.

    `charges` are (Unix time, amount), oldest first. `on_hold` is told what is reserved by role,
    before any call goes out, and `on_lost` of each reservation whose call was never answered.
    """

    def __init__(
        self,
        cap: float | None,
        charges: Iterable[tuple[float, float]] = (),
        on_hold: Callable[[dict[str, float]], None] = lambda held: None,
        on_lost: Callable[[str, float], None] = lambda role, amount: None,
    ) -> None:
        self.cap = math.inf if cap is None else cap
        self.spent = 0.0  # through this purse
        self._charges = deque([at, amount] for at, amount in charges)
        self._recent = sum(amount for _, amount in self._charges)
        self._held: dict[str, float] = {}
        self._open = 0
        self._on_hold = on_hold
        self._on_lost = on_lost

    @property
    def left(self) -> float:
        """What may still be spent now, not counting reservations."""
        while self._charges and self._charges[0][0] < time.time() - DAY:
            self._recent -= self._charges.popleft()[1]
        return self.cap - self._recent + _SLACK

    def reached(self) -> Halt:
        return Halt(
            f"stopped at the cap of {figure(self.cap, 10)} in 24 hours (budget.per_day); "
            "a later run goes on from here",
            "cap",
        )

    async def reserve(self, role: str, amount: float) -> None:
        """Raises `Halt` if the amount does not fit even once the calls in flight have settled."""
        while amount > self.left - sum(self._held.values()):
            if amount > self.left or not self._open:
                raise self.reached()
            await asyncio.sleep(0.02)
        held = self._held | {role: self._held.get(role, 0.0) + amount}
        self._on_hold(held)
        self._held = held
        self._open += 1

    def settle(self, role: str, reserved: float, cost: float | None) -> None:
        """`cost` is None if the call was never answered; the server may still have billed it."""
        self._open -= 1
        self._held[role] -= reserved
        if not self._open:
            self._held.clear()
        self.charge(reserved if cost is None else cost)
        if cost is None:
            self._on_lost(role, reserved)
        self._on_hold(self._held)

    def charge(self, amount: float) -> None:
        minute = time.time() // 60 * 60
        if not self._charges or self._charges[-1][0] != minute:
            self._charges.append([minute, 0.0])
        self._charges[-1][1] += amount
        self._recent += amount
        self.spent += amount
