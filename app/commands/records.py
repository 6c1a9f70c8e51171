"""`switchpoint records`: build, rebuild, list, compare and export training sets."""

import argparse
from typing import TYPE_CHECKING

from switchpoint import terminal
from switchpoint.schemas.errors import UserError

if TYPE_CHECKING:
    from switchpoint.labeling.difference import Change, Difference
    from switchpoint.stages.records import Built, Snapshots

_SHOWN_CHANGES = 40
_MEANINGS = {
    "cure": "Strong failed",
    "interval": "only Strong succeeded",
    "right": "both succeeded",
    "incidence_only": "Strong succeeded, and there is no risk to time",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--as-of", metavar="RUN|TIME", help="use the lake as it was after a run, or at a UTC time")
    add("--teacher-version", metavar="VERSION", help="use this teacher version's windows")
    add("--diagnostics", metavar="A,B", type=_names, help="keep only these, and elapsed")
    add("--features", metavar="A,B", type=_names, help="keep only these task features")
    add("--where", metavar="SQL", help="keep only the pairs for which this condition holds")
    add("--export", "--out", metavar="FILE", help="also write the records as .csv or .parquet")
    other = parser.add_mutually_exclusive_group().add_argument
    other("--rebuild", metavar="SNAPSHOT", help="build a snapshot again, and check its hash")
    other("--list", action="store_true", help="list the snapshots")
    other("--diff", metavar="SNAPSHOT", nargs="+", help="compare two, or one with the current one")


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages import records as stage

    names = ("as_of", "teacher_version", "diagnostics", "features", "where")
    options = {name: value for name in names if (value := getattr(args, name)) is not None}
    if options and (args.rebuild or args.list or args.diff):
        raise UserError("--rebuild, --list and --diff take no option that shapes a new snapshot")
    if args.export and (args.list or args.diff):
        raise UserError("--list and --diff have no records to --export")
    if args.diff and len(args.diff) > 2:
        raise UserError("--diff takes one snapshot or two")

    if args.list:
        terminal.emit(args, stage.list_snapshots(args.config), _render_list)
    elif args.diff:
        terminal.emit(args, stage.compare_snapshots(args.config, *args.diff), _render_difference)
    else:
        config = args.config
        built = (
            stage.rebuild(config, args.rebuild)
            if args.rebuild
            else stage.records(config, **options)
        )
        if args.export:
            stage.export_records(config, args.export, built.id)
        terminal.emit(args, built, render)
        if args.rebuild and not args.json:
            terminal.say("Rebuilt from the lake's rows with the same hash.")
    return 0


def render(result: "Built") -> None:
    counts = result.counts
    if not counts.tasks:
        terminal.say("There are no tasks to make records of; `switchpoint collect` comes first.")
        return
    kinds = [(kind, n, _MEANINGS[kind]) for kind, n in counts.kinds.items()]
    terminal.table(["kind", "records", "meaning"], kinds, "Training records")
    terminal.say(
        f"{counts.tasks:,} tasks → {counts.training_tasks:,} for training → "
        f"{counts.wanted_pairs:,} pairs, less {counts.incomplete_pairs:,} incomplete and "
        f"{counts.filtered_pairs:,} filtered → {counts.records:,} records"
    )
    if counts.reasons:
        reasons = (f"{n:,} {reason.replace('_', ' ')}" for reason, n in counts.reasons.items())
        terminal.say(f"Edge cases: {', '.join(reasons)}")
    terminal.say(f"Diagnostics: {', '.join(result.diagnostics)}")
    if result.left_out:
        left_out = (f"{name} ({why})" for name, why in result.left_out.items())
        terminal.say(f"Left out: {', '.join(left_out)}")
    state = "new" if result.new else "already stored"
    terminal.say(f"Snapshot {result.id} ({state}), hash {result.hash[:12]}")


def _render_list(result: "Snapshots") -> None:
    if not result.snapshots:
        terminal.say("There is no snapshot yet; `switchpoint records` builds one.")
        return
    rows = [
        (
            manifest.id + (" (current)" if manifest.id == result.current else ""),
            f"{manifest.as_of:%Y-%m-%d %H:%M:%S}",
            manifest.counts.records,
            manifest.counts.kinds["interval"],
            manifest.hash[:12],
            manifest.options.model_dump_json(exclude_none=True)[1:-1],
        )
        for manifest in result.snapshots
    ]
    terminal.table(["snapshot", "as of (UTC)", "records", "intervals", "hash", "options"], rows)


def _render_difference(result: "Difference") -> None:
    changes = [record.change for record in result.records]
    tally = ", ".join(f"{changes.count(c):,} {c}" for c in ("added", "removed", "changed"))
    terminal.say(f"{result.before} → {result.after}: {tally}, {result.unchanged:,} unchanged")
    for name, (before, after) in result.settings.items():
        terminal.say(f"{name}: {_setting(before)} → {_setting(after)}")
    for label, columns in (("added", result.columns_added), ("removed", result.columns_removed)):
        if columns:
            terminal.say(f"Columns {label}: {', '.join(columns)}")
    shown = sorted(result.records, key=lambda record: record.change != "changed")[:_SHOWN_CHANGES]
    if shown:
        rows = [(record.task_id, record.repeat, record.change, _values(record)) for record in shown]
        terminal.table(["task", "repeat", "change", "how"], rows)
    if len(changes) > len(shown):
        terminal.say(f"… and {len(changes) - len(shown):,} more; --json lists them all.")


def _setting(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return "default" if value is None else str(value)


def _values(record: "Change") -> str:
    """The differing columns; the bounds only where nothing else explains them."""
    causes = {k: v for k, v in record.values.items() if not k.startswith(("lower_", "upper_"))}
    return "; ".join(
        f"{name} {terminal.cell(before)} → {terminal.cell(after)}"
        for name, (before, after) in (causes or record.values).items()
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
