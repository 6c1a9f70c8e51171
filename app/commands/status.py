"""`switchpoint status`: one screen on what happened."""

from __future__ import annotations

import argparse
from datetime import UTC
from typing import TYPE_CHECKING

from switchpoint.terminal import cell, emit, say, table

if TYPE_CHECKING:
    from switchpoint.stages.status import Run, Status

_ENDINGS = {
    "running": "is at work",
    "done": "finished",
    "killed": "was killed; what it had bought is kept",
}
_MOST_GROUPS = 5
_EXAMPLE = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only the common options."""


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.status import status

    emit(args, status(args.config), render)
    return 0


def render(found: Status) -> None:
    _line("Last good run", _described(found.last_good_run))
    if found.last_run != found.last_good_run:
        _line("Last run", _described(found.last_run))
    _line(
        "Pairs",
        f"{found.planned:,} planned = {found.done:,} done + {found.pending:,} pending + "
        f"{found.excluded:,} excluded",
    )
    _line("AB", "   ".join(f"{ab}: {pairs:,}" for ab, pairs in found.ab.items()))
    _line("Windows", f"{found.windows:,} labelled, {found.unlabelled:,} to label")
    for group in found.no_outcome[:_MOST_GROUPS]:
        example = f" ({' '.join(group.example.split())[:_EXAMPLE]})" if group.example else ""
        cause = f"{group.episodes:,} on {group.arm}: {group.reason}{example}"
        _line("To retry" if group.retried else "Excluded", cause)
    if more := found.no_outcome[_MOST_GROUPS:]:
        _line("", f"and {sum(group.episodes for group in more):,} more; --json lists them")
    for arm in found.drift:
        _line("Drift", arm)
    _spend(found)
    say()
    for notice in found.notices:
        say(f"Notice: {notice}", "yellow")
    for step in found.next_steps:
        say(f"Next: {step}")


def _line(label: str, text: object) -> None:
    say(f"{label:<15}{text}")


def _described(run: Run | None) -> str:
    if run is None:
        return "none yet"
    began = run.started_at.replace(tzinfo=UTC).astimezone()
    ending = _ENDINGS.get(run.status) or f"ended: {run.message or run.status}"
    return f"{_age(run.hours_ago)} ago: `{run.command}` of {began:%Y-%m-%d %H:%M} {ending}"


def _age(hours: float) -> str:
    if hours < 1:
        return f"{hours * 60:.0f} min"
    return f"{hours:.0f} h" if hours < 48 else f"{hours / 24:.0f} days"


def _spend(found: Status) -> None:
    if found.cap is not None:
        used = float(sum(role.last_day for role in found.spend))
        _line("Cap", f"{cell(used)} of {cell(found.cap)} used in the last 24 hours")
    if not found.spend:
        return
    columns = {"role": "role", "calls": "calls", "cost": "spend", "last_day": "last 24 h"}
    if any(role.estimated for role in found.spend):
        columns["estimated"] = "of spend, estimated"
    if any(role.unconfirmed for role in found.spend):
        columns["unconfirmed"] = "held for unanswered calls"
    say()
    table(list(columns.values()), [[getattr(role, c) for c in columns] for role in found.spend])
