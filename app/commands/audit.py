"""`switchpoint audit`: rank suspect windows, and measure the teacher."""

from __future__ import annotations

import argparse
from functools import partial
from typing import TYPE_CHECKING

from switchpoint.cli import count
from switchpoint.commands.label import describe_estimate
from switchpoint.spending import add_spending_options, report_halt
from switchpoint.terminal import cell, emit, say, table

if TYPE_CHECKING:
    from switchpoint.stages.auditing.luck import Luck
    from switchpoint.stages.auditing.measuring import AuditPlan
    from switchpoint.stages.auditing.opinions import Agreement
    from switchpoint.stages.auditing.ranking import Audit
    from switchpoint.stages.auditing.verification import Verification

TOP = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--top", type=count, metavar="N", help=f"windows to list (default {TOP}; all in JSON)")
    add("--second-opinion", type=count, default=0, metavar="N", help="pay to ask again about N")
    add("--verify", type=count, default=0, metavar="N", help="pay to fork around N windows")
    add("--style", choices=("raw", "trimmed"), default="raw", help="of the forks (default raw)")
    add_spending_options(parser, "calls and cost", "windows of each kind")


def main(args: argparse.Namespace) -> int:
    from switchpoint.flows.spending import exit_status, spend
    from switchpoint.stages.auditing.measuring import audit_teacher, plan_audit
    from switchpoint.stages.auditing.ranking import audit
    from switchpoint.stages.project import Project

    project = Project.open(args.config)
    options = {name: getattr(args, name) for name in ("second_opinion", "verify", "limit", "style")}
    plan = plan_audit(project, **options)
    if args.dry_run:
        emit(args, plan, render_plan)
        return 0
    if plan.buys:
        result = spend(audit_teacher, project, args.until, **options)
    else:
        result = audit(project, style=args.style)
    if args.json:
        result.suspects = result.suspects[: args.top]
    emit(args, result, partial(render, top=TOP if args.top is None else args.top))
    report_halt(result.halt, result.halt_kind)
    return exit_status(result.halt_kind)


def render(result: Audit, top: int = TOP) -> None:
    corrected = f" {result.corrected:,} more are corrected." if result.corrected else ""
    if result.windows or corrected:
        say(f"Of {result.windows:,} teacher windows, {result.flagged:,} are suspect.{corrected}")
    else:
        say("There is no window to audit. `switchpoint label` asks the config's [teacher].")
    if result.flags:
        say(", ".join(f"{flag.replace('_', ' ')} {n:,}" for flag, n in result.flags.items()))
    _render_suspects(result, top)
    if result.luck:
        _render_luck(result.luck)
    for agreement in result.agreement:
        _render_agreement(agreement)
    if result.verification:
        _render_verification(result.verification)
    for note in result.notes:
        say(f"\n{note}")
    if result.spent:
        say(f"\nThis audit cost {cell(result.spent)}.")


def _render_suspects(result: Audit, top: int) -> None:
    rows = [
        (
            s.rank,
            s.task_id + (f" (repeat {s.repeat})" if s.repeat else ""),
            f"{s.a}-{s.b} of {s.checkpoints}" if s.a else None,
            f"{s.score:.1f}",
            "; ".join(s.why),
        )
        for s in result.suspects
        if s.flags
    ][:top]
    if rows:
        table(("rank", "task", "window", "score", "why"), rows, "Most suspect first")
        if rows[-1][0] > len(rows):
            say("Ranks count all windows; those with no flag are not listed.")
        say("Read one with `switchpoint show TASK`; correct it with `switchpoint window`.")


def _render_luck(luck: Luck) -> None:
    say("\nLuck", "bold")
    say(
        f"{luck.luck:.0%} of AB=01 does not recur in another repeat. There Cheap succeeds in "
        f"{luck.cheap_solves:.0%} and Strong fails in {luck.strong_fails:.0%} "
        f"({luck.pairs:,} pairs, from {luck.tasks:,} tasks with repeats).\n"
        f"AB=01 is {luck.rate:.0%} of these tasks' pairs; Cheap against itself would give "
        f"{luck.rate_against_itself:.0%}."
    )


def _render_agreement(found: Agreement) -> None:
    say(f"\nAgreement with {'itself' if found.itself else found.model}", "bold")
    say(f"Asked again about {found.asked:,} windows, it gave one for {found.compared:,}.")
    if found.compared:
        say(
            f"{found.overlap:.0%} overlap ({found.overlap_by_chance:.0%} would by chance), "
            f"and {found.identical:.0%} are identical."
        )


def _render_verification(found: Verification) -> None:
    rows = [
        (p.place, p.forks, p.rescued, f"{p.rate:.0%}", f"{p.low:.0%} to {p.high:.0%}")
        + ((None,) if p.place == "inside" else (f"{p.rate_inside:.0%}",))
        for p in found.places
    ]
    columns = ("handoff", "forks", "rescued", "rate", "95% interval", "same windows, inside")
    table(
        columns, rows, f"Rescue rates, measured by {found.style} forks of {found.windows:,} windows"
    )
    for reason, forks in found.no_outcome.items():
        say(f"Forks with no outcome ({reason}): {forks:,}. Their windows are left out.")


def render_plan(plan: AuditPlan) -> None:
    if plan.second_opinions:
        say(f"Second opinions: {describe_estimate(plan.second_opinions)}.")
    if forks := plan.verify:
        cost = f", for about {cell(forks.cost)}" if forks.cost else ""
        say(f"Verification: {forks.forks:,} forks of {forks.windows:,} windows{cost}.")
    free = "" if plan.second_opinions or plan.verify else " The ranking itself is free."
    say(f"Dry run: nothing was bought.{free}")
