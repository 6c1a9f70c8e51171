"""What teachers said of each pair, and users' corrections of it.

Windows are stored as steps ("hand off after one of `first_step` to `last_step`"), which mean the
same in both checkpoint modes. The views turn them into checkpoints.
"""

from switchpoint.schemas.tables import Kind, Table

_LABEL: dict[str, Kind] = {
    "key": "VARCHAR",  # the question; its calls have the same key
    "task_id": "VARCHAR",
    "cheap_key": "VARCHAR",
    "strong_key": "VARCHAR",
    "teacher_version": "VARCHAR",
    "prompt_version": "INTEGER",
    "model": "VARCHAR",
    "response_format": "VARCHAR",  # the one that the server accepted
    "status": "VARCHAR",  # ok, abstained, invalid or refused
    "first_step": "INTEGER",
    "last_step": "INTEGER",
    "reason": "VARCHAR",  # the teacher's, or ours for an invalid reply or a refusal
    "reply": "VARCHAR",  # the text of its last reply
    "repaired": "BOOLEAN",
    "shortened": "BOOLEAN",
}

LABELS = Table("labels", _LABEL)

OPINIONS = Table("opinions", _LABEL)  # second opinions: audited against, never fitted

WINDOW_CORRECTIONS = Table(
    "window_corrections",
    {
        "cheap_key": "VARCHAR",
        "task_id": "VARCHAR",
        "action": "VARCHAR",  # set, reject, or undo to restore the teacher's window
        "first_step": "INTEGER",
        "last_step": "INTEGER",
        "author": "VARCHAR",
        "why": "VARCHAR",
    },
)

TABLES = (LABELS, OPINIONS, WINDOW_CORRECTIONS)
