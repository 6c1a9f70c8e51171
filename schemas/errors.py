"""The errors that cross folders."""

from typing import Literal

HaltKind = Literal["cap", "until", "signal", "endpoint", "disk"]

# Passing faults of the server or the network. They are retried, and never become a label.
OUTAGES = frozenset(
    {"server", "network", "unreachable", "call_timeout", "rate_limit", "overloaded", "aborted"}
)


class UserError(Exception):
    """Bad input or set-up. The message names the place, the cause and, where known, the fix."""


class Halt(Exception):
    """The run stops buying. What is stored stays, and the next run resumes from it."""

    def __init__(self, message: str, kind: HaltKind = "signal") -> None:
        super().__init__(message, kind)
        self.message = message
        self.kind: HaltKind = kind

    def __str__(self) -> str:
        return self.message

    @property
    def planned(self) -> bool:
        """Whether the user asked for this stop in advance, so that it is no failure."""
        return self.kind in ("cap", "until")


class EnvironmentFault(Exception):
    """Raised by an agent whose environment broke. The episode has no outcome and is retried."""


class CallFault(Exception):
    """A model call that gave no usable reply, after any retries.

    `reason` is a short name such as `server`, `overflow` or `content_filter`.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"
