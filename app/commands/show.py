"""`switchpoint show`: a task's two trajectories, with the window marked."""

from __future__ import annotations

import argparse
from functools import partial
from typing import TYPE_CHECKING

from switchpoint.cli import count
from switchpoint.commands.window import render_log
from switchpoint.terminal import cell, emit, say, table

if TYPE_CHECKING:
    from switchpoint.stages.show import Shown, ShownEpisode, ShownPair, ShownStep

_LENGTH = 600  # characters of a text, unless --full
_CLOCKS = ("elapsed", "pressure")
_MEANINGS = {
    "after_action": "a handoff at checkpoint t keeps step t",
    "proposal": "a handoff at checkpoint t discards step t",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task_id", metavar="TASK")
    add("--repeat", type=count, metavar="N", help="only this repeat")
    add("--full", action="store_true", help="shorten nothing; add opening messages and reasoning")


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.show import show

    result = show(args.task_id, args.config, repeat=args.repeat)
    emit(args, result, partial(render, full=args.full))
    return 0


def render(result: Shown, full: bool = False) -> None:
    say(f"Task {result.task_id} ({result.split})", "bold")
    _quote("  ", "", result.prompt, full)
    for pair in result.pairs:
        repeat = f"Repeat {pair.repeat}: " if pair.repeat or len(result.pairs) > 1 else ""
        say(f"\n{repeat}{f'AB={pair.ab}' if pair.ab else 'No pair: an arm has no outcome'}", "bold")
        _render_window(pair, _MEANINGS[result.checkpoint], full)
        _render_episode("Cheap", pair.cheap, full)
        _render_episode("Strong", pair.strong, full)
        if pair.forks:
            rows = [tuple(fork.values()) for fork in pair.forks]
            table(("steps kept", "style", "ending", "cost"), rows, "Forks")
    if result.corrections:
        say("\nCorrections", "bold")
        render_log(result.corrections)


def _render_window(pair: ShownPair, meaning: str, full: bool) -> None:
    if (window := pair.window) is None:
        if pair.ab == "01":
            say("It has no window.")
        return
    by = f"{window['source']}: {window['author']}"
    if window["a"]:
        say(f"Window: checkpoints {window['a']} to {window['b']} ({by}), marked >>; {meaning}.")
    else:
        say(f"Window: {window['status']} ({by}).")
    if window["reason"]:
        _quote("  ", "", window["reason"], full)


def _render_episode(name: str, episode: ShownEpisode | None, full: bool) -> None:
    if episode is None:
        say(f"\n{name}: not run", "bold")
        return
    reason = f" ({episode.reason})" if episode.reason else ""
    cost = "" if episode.cost is None else f", cost {cell(episode.cost)}"
    say(f"\n{name}: {episode.ending.replace('_', ' ')}{reason}{cost}", "bold")
    for text in filter(None, [episode.detail, *(episode.opening if full else ())]):
        _quote("   ", "     ", text, full, "dim")
    for step in episode.steps:
        _render_step(step, full)


def _render_step(step: ShownStep, full: bool) -> None:
    margin = ">> " if step.in_window else "   "
    _quote(margin, f"{step.step:>3}  ", step.action, full, "yellow" if step.in_window else "")
    if full and step.reasoning:
        _quote(margin, "     thought: ", step.reasoning, full, "dim")
    if step.observation is not None:
        _quote(margin, "     -> ", step.observation, full, "dim")
    evidence = [f"{name} {u:.2g}" for name, u in step.signals.items() if name not in _CLOCKS]
    if step.risk is not None:
        evidence.append(f"risk so far {step.risk:.3g}")
    if evidence:
        say(f"{margin}     [{', '.join(evidence)}]", "cyan")


def _quote(margin: str, label: str, text: str, full: bool, style: str = "") -> None:
    from switchpoint.labeling.prompt import shorten

    lines = shorten(text.strip(), None if full else _LENGTH).replace("\r\n", "\n").split("\n")
    say(margin + label + f"\n{margin}{' ' * len(label)}".join(lines), style)
