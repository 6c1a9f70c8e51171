"""Time as the lake stores it."""

import uuid
from datetime import UTC, datetime


def now() -> datetime:
    """UTC, with no zone attached."""
    return datetime.now(UTC).replace(tzinfo=None)


def new_id() -> str:
    """A unique name that sorts by time."""
    return f"{now():%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}"
