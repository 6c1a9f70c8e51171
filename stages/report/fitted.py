"""The report's sections on the fitted model, and on whether to trust it."""

import numpy as np
import polars as pl
from scipy.special import ndtr

from switchpoint.fitting.adequacy import LearningCurve, calibration, learning_curve, turnbull
from switchpoint.fitting.likelihood import Parameters, Records
from switchpoint.fitting.naming import design, parameters_of
from switchpoint.fitting.tacit import FEW_INTERVALS, is_undetermined
from switchpoint.schemas import jsontext
from switchpoint.schemas.model import Model
from switchpoint.stages.fit import arrays
from switchpoint.stages.report import charts
from switchpoint.stages.report.parts import Panel, Section, Table, counted
from switchpoint.stages.training_set import TrainingSet

Z = 1.96
_TRENDS = {
    "rising": "More data would help: the last doubling of the records still improved the fit.",
    "flat": "More data would help little: the last doubling of the records changed almost nothing.",
    "unclear": "More data may help: the last doubling's gain cannot be told from noise.",
}


def model_section(model: Model, training: TrainingSet, stale: bool) -> Section:
    records, _, _ = arrays(training.records, model.columns)
    risk = records.weight @ np.maximum(records.lower, records.upper) * parameters_of(model).w
    shares = dict(zip(model.w, risk / (risk.sum() or 1), strict=True))
    finding = f"Fitted on {counted(len(records), 'record')}. {_main_source(model, shares)}"
    notes = [*model.warnings, *training.manifest.warnings]
    if left_out := [f"{name} ({why})" for name, why in training.manifest.left_out.items()]:
        notes.append(f"Diagnostics left out: {', '.join(left_out)}.")
    if stale:
        notes.append(
            "The lake and the config now give other records than this model's. "
            "`switchpoint records` and `switchpoint fit` bring it up to date."
        )
    return Section(
        "model", "Model", finding, [_weights(model, shares), _coefficients(model)], notes=notes
    )


def _main_source(model: Model, shares: dict[str, float]) -> str:
    if not model.records["interval"]:
        return "None is an interval, so the weights say nothing yet."
    errors = np.array([model.standard_errors.w[name] for name in model.w], dtype=float)
    if is_undetermined(parameters_of(model).w, errors):
        return "They do not yet say which diagnostics matter."
    leader = max(shares, key=lambda name: shares[name])
    return f"The largest part of the risk, {shares[leader]:.0%}, comes from “{leader}”."


def _weights(model: Model, shares: dict[str, float]) -> Panel:
    names = sorted(model.w, key=lambda name: model.w[name])
    w = np.array([model.w[name] for name in names])
    errors = np.array([model.standard_errors.w[name] or 0.0 for name in names])
    low, high = np.maximum(w - Z * errors, 0), np.minimum(w + Z * errors, 1)
    rows = range(len(names))
    labels = {row: f"{name} ({shares[name]:.0%})" for row, name in enumerate(names)}
    chart = charts.figure(
        [
            charts.dots(w, rows, charts.STRONG, filled=errors > 0) | {"clip": 8},
            charts.whiskers(rows, low, high, across=True),
        ],
        charts.axis("weight w", min=0),
        charts.named_axis("", labels, min=-0.5, max=len(names) - 0.5),
        height=max(150, 60 + 30 * len(names)),
    )
    caption = (
        "Risk is the weighted sum of these signals so far; each one's share of it is in brackets. "
        "Lines are 95% intervals."
    )
    if not errors.all():
        caption += " An open dot has none: it lies at a boundary, or the records do not fix it."
    return Panel("Weights of the diagnostics", caption, chart)


def _coefficients(model: Model) -> Panel:
    def cell(value: float, error: float | None) -> str:
        return f"{value:.3g}" + (f" ± {Z * error:.2g}" if error else "")

    errors = model.standard_errors
    rows = [
        [name, cell(gamma, errors.gamma[name]), cell(model.beta[name], errors.beta[name])]
        for name, gamma in model.gamma.items()
    ]
    caption = (
        "A higher γ makes Strong likelier to succeed, and a higher β lets Cheap run longer. "
        f"The thresholds' spread s is {cell(model.s, errors.s)}. ± gives a 95% interval."
    )
    return Panel("Task features", caption, table=Table(["Feature", "γ", "β"], rows))


def checks_section(model: Model, training: TrainingSet, pairs: pl.DataFrame) -> Section:
    records, _, _ = arrays(training.records, model.columns)
    theta, curve = parameters_of(model), learning_curve(records, model.penalty)
    panels = [_calibration(model, theta, pairs)] if len(pairs) else []
    if model.records["interval"]:
        panels.append(_threshold_curve(theta, records.take(records.timed)))
    if curve:
        panels.append(_learning(curve))
    few = model.records["interval"] < FEW_INTERVALS
    finding = (
        f"More data would help: {counted(model.records['interval'], 'interval record')} "
        "cannot settle when to hand off."
        if few or curve is None
        else _TRENDS[curve.trend]
    )
    return Section("checks", "Checks", finding, panels)


def _calibration(model: Model, theta: Parameters, pairs: pl.DataFrame) -> Panel:
    held_out = pairs.filter(split="dev")
    shown = held_out if len(held_out) else pairs.filter(split="train")
    solved = pl.col("ab").str.ends_with("1").mean()
    tasks = shown.group_by("task_id", "features", maintain_order=True).agg(solved)
    if tasks.is_empty():
        return Panel("Calibration of π", "There is no training or development pair.")
    x = design(model.columns, [jsontext.loads(text) for text in tasks["features"]])
    bands = calibration(theta.pi(x), tasks["ab"].to_numpy())
    predicted, observed = [b.predicted for b in bands], [b.observed for b in bands]
    sizes = [counted(band.tasks, "task") for band in bands]
    least = np.floor(10 * min(*predicted, *(band.low for band in bands))) / 10
    chart = charts.figure(
        [
            charts.dots(predicted, observed, charts.STRONG, notes=sizes) | {"clip": 8},
            charts.whiskers(predicted, [b.low for b in bands], [b.high for b in bands]),
            charts.guide([least, 1], [least, 1]),
        ],
        charts.share_axis("predicted chance that Strong succeeds", min=least, max=1),
        charts.share_axis("observed", min=least, max=1),
    )
    which = "held-out development task" if len(held_out) else "training task"
    caption = f"On {counted(len(tasks), which)}, with 95% intervals. Dots belong on the line."
    return Panel("Calibration of π", caption, chart)


def _threshold_curve(theta: Parameters, timed: Records) -> Panel:
    """Each record's risks are rescaled to the average task, so that one curve describes all."""
    location = theta.beta[0] + timed.x @ theta.beta[1:]
    centre = np.average(location, weights=timed.weight)
    scale = np.exp(np.clip(centre - location, -50, 50))
    low, high = timed.lower @ theta.w * scale, timed.upper @ theta.w * scale
    reach = min(np.quantile(np.maximum(low, high), 0.97), np.exp(min(centre + 3 * theta.s, 700)))
    closed = (timed.kind == "interval") & (high > low)
    starts, ends, cdf = turnbull(low, np.where(closed, high, np.inf), timed.weight)
    known = np.isfinite(ends)
    steps_x = np.c_[starts, ends][known].ravel()
    steps_y = np.c_[np.r_[0, cdf[:-1]], cdf][known].ravel()
    last = reach if known.all() else starts[-1]  # the records say nothing beyond it
    steps_x, steps_y = (
        np.r_[0, steps_x, steps_x.max(initial=last)],
        np.r_[0, steps_y, steps_y.max(initial=0)],
    )
    grid = np.linspace(reach / 200, reach, 200)
    fitted = ndtr((np.log(grid) - centre) / theta.s)
    chart = charts.figure(
        [
            charts.line(steps_x, steps_y.round(4), charts.WINDOW, "nonparametric"),
            charts.line(grid, fitted.round(4), charts.STRONG, "fitted"),
        ],
        charts.axis(
            "cumulative risk, for an average task", min=0, max=reach, ticks={"includeBounds": False}
        ),
        charts.share_axis("chance that a handoff is due", min=0, max=1),
    )
    caption = "The log-normal curve beside Turnbull's estimate, which assumes no shape."
    return Panel("The fitted curve", caption, chart)


def _learning(curve: LearningCurve) -> Panel:
    scores, reach = np.array(curve.scores), Z * np.array(curve.errors)
    places = range(len(scores))  # each size doubles the one before
    sizes = {place: f"{size:,}" for place, size in enumerate(curve.sizes)}
    chart = charts.figure(
        [
            charts.joined(charts.dots(places, scores, charts.STRONG)),
            charts.whiskers(places, scores - reach, scores + reach),
        ],
        charts.named_axis("training records", sizes, min=-0.3, max=len(scores) - 0.7),
        charts.axis("held-out log-likelihood"),
    )
    caption = (
        f"Cross-validated; higher is better. The last doubling changed it by {curve.gain:+.3f} "
        f"± {reach[-2]:.3f} a record."
    )
    return Panel("Learning curve", caption, chart)
