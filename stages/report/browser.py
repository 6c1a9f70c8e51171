"""The data of the pair browser: a list of pairs, and the trajectories that there is room for."""

import base64
import gzip
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from switchpoint.fitting.naming import design, parameters_of
from switchpoint.labeling import signals
from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.model import Model
from switchpoint.schemas.text import safe
from switchpoint.schemas.trajectory import Trajectory
from switchpoint.storage.database import Connection
from switchpoint.storage.trajectories import read_trajectories

MOST_LISTED = 25_000
MOST_READ = 2_000
MOST_STEPS = 60_000
LONGEST_TEXT = 1_500
_CHUNK = 8  # pairs that the page unpacks at once
_BATCH_STEPS = 12_000  # read from the lake at once, with their raw replies
_ABOUT = """
    SELECT p.cheap_key, left(t.prompt, 5000) AS prompt, w.reason, c.steps AS cheap_steps,
        s.steps AS strong_steps, c.reason AS cheap_ending, s.reason AS strong_ending
    FROM pairs p
    JOIN tasks t USING (task_id)
    JOIN episodes c ON c.key = p.cheap_key
    JOIN episodes s ON s.key = p.strong_key
    LEFT JOIN windows w ON w.cheap_key = p.cheap_key
"""


@dataclass
class Browser:
    index: str
    """Packed: a row for each listed pair."""
    chunks: list[str]
    """Packed: the details of `_CHUNK` consecutive rows each, from the first row on."""
    listed: int
    detailed: int


def pack(data: bytes) -> str:
    """Bytes as the page carries them. In base64, nothing in them can be read as markup."""
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


def browser(con: Connection, pairs: pl.DataFrame, model: Model | None, room: int) -> Browser:
    """`room` is the number of bytes that the page has left."""
    about = pl.DataFrame(con.sql(_ABOUT).to_arrow_table())
    listed = _by_interest(pairs).head(MOST_LISTED).join(about, "cheap_key", maintain_order="left")
    while len(index := _index(listed)) > room // 2 and len(listed) > 1:
        listed = listed.head(len(listed) // 2)
    room -= len(index)
    chunks = []
    for chunk in _chunks(con, listed.head(MOST_READ), model):
        if (room := room - len(chunk) - 100) < 0:
            break
        chunks.append(chunk)
    return Browser(index, chunks, len(listed), min(len(chunks) * _CHUNK, len(listed)))


def _by_interest(pairs: pl.DataFrame) -> pl.DataFrame:
    """Outcomes take turns, so that any prefix has each; pairs with a label get four turns."""
    marked = pl.col("status").is_not_null()
    ordered = pairs.sort(pl.col("a").is_null(), maintain_order=True)
    turn = pl.int_range(pl.len()).over("ab", marked) / pl.when(marked).then(4).otherwise(1)
    return ordered.sort(turn, ~marked, pl.col("ab") != "01", "ab", maintain_order=True)


def _index(listed: pl.DataFrame) -> str:
    columns = ["repeat", "split", "ab", "cheap_steps", "strong_steps", "a", "b", "status"]
    rows = [
        [clip(task, 120), clip(" ".join(prompt[:200].split()), 100), *rest]
        for task, prompt, *rest in listed.select("task_id", "prompt", *columns).rows()
    ]
    return pack(
        jsontext.dumps({"columns": ["task", "prompt", *columns], "rows": rows, "chunk": _CHUNK})
    )


def _chunks(con: Connection, pairs: pl.DataFrame, model: Model | None) -> Iterator[str]:
    for batch in _batches(pairs):
        keys = [*batch["cheap_key"], *batch["strong_key"]]
        trajectories = read_trajectories(con, keys, batch["task_id"])
        episodes = signals.read(con, batch["cheap_key"]).sort("row")
        curves = _q(batch, episodes, model) if model else [[]] * len(batch)
        details = [
            {
                "prompt": clip(pair["prompt"], 5000),
                "reason": clip(pair["reason"]),
                "source": pair["source"],
                "q": q,
                "fired": _fired(series),
            }
            | {
                arm: _side(trajectories[pair[f"{arm}_key"]], pair[f"{arm}_ending"])
                for arm in ("cheap", "strong")
            }
            for pair, q, series in zip(
                batch.iter_rows(named=True), curves, episodes["signals"].to_list(), strict=True
            )
        ]
        for start in range(0, len(details), _CHUNK):
            yield pack(jsontext.dumps(details[start : start + _CHUNK]))


def _batches(pairs: pl.DataFrame) -> list[pl.DataFrame]:
    """The first pairs, as far as `MOST_STEPS` allows, in batches of whole chunks."""
    steps = pl.col("cheap_steps") + pl.col("strong_steps")
    before = (steps.cum_sum() - steps).gather(pl.int_range(pl.len()) // _CHUNK * _CHUNK)
    numbered = pairs.with_columns(batch=before // _BATCH_STEPS).filter(before < MOST_STEPS)
    return numbered.partition_by("batch", maintain_order=True)


def _q(pairs: pl.DataFrame, episodes: pl.DataFrame, model: Model) -> list[list[float]]:
    """q(1) … q(C) of each pair."""
    series = signals.by_diagnostic(episodes, model.logprob_scope)
    sums = signals.accumulate(series, len(pairs), list(model.w))
    x = design(model.columns, [jsontext.loads(text) for text in pairs["features"]])
    theta, curves = parameters_of(model), []
    for row, total in enumerate(signals.stacked(sums, pairs["c"])):
        risk = total @ theta.w
        curves.append(theta.q(x[row : row + 1], risk[None])[0].round(4).tolist())
    return curves


def _fired(series: list[Json] | None) -> dict[str, list[str]]:
    """The diagnostics at each checkpoint that stand out; those that only count steps never do."""
    fired: dict[str, list[str]] = {}
    for signal in series or ():
        if signal["name"] not in (signals.ELAPSED, "pressure"):
            for checkpoint, value in enumerate(signal["values"], 1):
                if value and (value >= 0.25 or signal["name"] != signals.UNCERTAINTY):
                    text = signal["name"] + ("" if value == 1 else f" {value:.2g}")
                    fired.setdefault(str(checkpoint), []).append(clip(text, 80))
    return fired


def _side(trajectory: Trajectory, ending: str | None) -> Json:
    steps = [
        [step.number, clip(step.action), clip(step.observation), clip(step.reasoning)]
        for step in trajectory.steps
    ]
    return {"ending": clip(ending), "steps": steps}


def clip(text: str | None, longest: int = LONGEST_TEXT) -> str:
    """Text with its control characters spelt out, and its middle cut if it is long."""
    text = (text or "").replace("\r\n", "\n")
    if len(text) > longest + 40:
        cut = f" … [{len(text) - longest:,} characters cut] … " if longest > 200 else "…"
        text = text[: longest * 2 // 3] + cut + text[-(longest // 3) :]
    return safe(text)
