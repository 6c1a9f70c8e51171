"""`switchpoint import`."""

import argparse
import math
from typing import TYPE_CHECKING

from switchpoint import terminal

if TYPE_CHECKING:
    from switchpoint.rollouts.importers.survey import Mentions
    from switchpoint.schemas.endpoint import Price
    from switchpoint.stages.import_logs import Imported, ImportedArm

_SHOWN = 5
_PRICE_FROM = {
    "option": "as given",
    "config": "from the config",
    "lake": "as before",
    "log": "fitted to the log",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for arm in ("cheap", "strong"):
        add(f"--{arm}", required=True, metavar="PATH", help=f"{arm.title()}'s log file or folder")
        add(f"--{arm}-model", metavar="NAME", help="pick one of the logs' models, or name theirs")
        add(f"--{arm}-price", type=_price, metavar="PRICE", help="call=1, or input=3,output=15")
    add(
        "--field",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="where a record has its id, messages, success and so on, as in success=result.passed",
    )
    add("--pass-mark", type=_number, default=1.0, metavar="X", help="least score of a success (1)")
    add("--scorer", metavar="NAME", help="which of Inspect's or Harbor's scores decides")


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.import_logs import import_logs

    result = import_logs(
        getattr(args, "config", None),
        cheap=args.cheap,
        strong=args.strong,
        cheap_model=args.cheap_model,
        strong_model=args.strong_model,
        cheap_price=args.cheap_price,
        strong_price=args.strong_price,
        fields=dict(args.field),
        pass_mark=args.pass_mark,
        scorer=args.scorer,
    )
    terminal.emit(args, result, render)
    return 0


def render(result: "Imported") -> None:
    arms = {"Cheap": result.cheap, "Strong": result.strong}
    terminal.table(
        ["", "model", "format", "runs", "new", "no outcome", "unreadable", "price"],
        ([name, *_row(arm)] for name, arm in arms.items()),
    )
    counts = ", ".join(f"{ab}: {count:,}" for ab, count in result.ab.items())
    terminal.say(f"\n{result.pairs:,} pairs of {result.tasks:,} tasks. AB = {counts}", "bold")
    for name, arm in arms.items():
        if arm.regraded:
            terminal.say(f"{arm.regraded:,} of {name}'s stored runs have a new outcome.")
        _mention(f"{name}, unreadable", arm.unreadable)
        _mention(f"{name}, no outcome", arm.no_outcome)
        _mention(f"{name}, left out", arm.left_out)
    _mention("Unpaired", result.unpaired)
    for note in result.notes:
        terminal.warn(note, "note")
    if result.pairs:
        terminal.say("\nNext: `switchpoint fit`, then `switchpoint evaluate`.")


def _row(arm: "ImportedArm") -> list[object]:
    price = "unknown"
    if arm.price and arm.price_from:
        rates = ",".join(f"{name}={rate:g}" for name, rate in arm.price if rate) or "free"
        price = f"{rates} ({_PRICE_FROM[arm.price_from]})"
    counts = [arm.runs, arm.added, arm.no_outcome.count, arm.unreadable.count]
    return [arm.model, ", ".join(arm.formats), *counts, price]


def _mention(title: str, mentions: "Mentions") -> None:
    if not mentions.count:
        return
    terminal.say(f"\n{title}: {mentions.count:,}", "bold")
    for mention in mentions.named[:_SHOWN]:
        terminal.say(f"  {mention.place}: {mention.cause}")
    if mentions.count > _SHOWN:
        terminal.say(f"  and {mentions.count - _SHOWN:,} more; --json names them")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no '='")
    return name.strip(), value.strip()


def _number(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def _price(text: str) -> "Price":
    from switchpoint.schemas.endpoint import Price

    try:
        return Price.model_validate(dict(map(_assignment, text.split(","))))
    except (ValueError, argparse.ArgumentTypeError):
        names = ", ".join(Price.model_fields)
        message = f"{text!r} is not a price; write NAME=NUMBER,... with {names}"
        raise argparse.ArgumentTypeError(message) from None
