"""Between the fitter's arrays and the saved model's maps by name."""

import math
from collections.abc import Sequence

import numpy as np

from switchpoint.fitting.likelihood import Floats, Parameters, Records
from switchpoint.fitting.tacit import fit_tacit
from switchpoint.policy.features import Features, Value, encode
from switchpoint.schemas.model import INTERCEPT, KINDS, Column, Model, StandardErrors


def design(columns: Sequence[Column], tasks: Sequence[Features]) -> Floats:
    """x for each task: (tasks, columns). Each distinct value is encoded once."""
    x = np.empty((len(tasks), len(columns)))
    for feature in {column.feature for column in columns}:
        places = [place for place, column in enumerate(columns) if column.feature == feature]
        own = [columns[place] for place in places]
        seen: dict[tuple[type, Value], int] = {}  # with its type, as True equals 1.0
        values = (task.get(feature) for task in tasks)
        codes = [seen.setdefault((type(value), value), len(seen)) for value in values]
        encoded = [encode(own, {feature: value}) for _, value in seen]
        x[:, places] = np.reshape(encoded, (len(seen), len(own)))[codes]
    return x


def parameters_of(model: Model) -> Parameters:
    """The model as arrays: w in the order of `model.w`, slopes in the order of `model.columns`."""
    names = _coefficient_names(model.columns)
    return Parameters(
        w=np.array(list(model.w.values())),
        gamma=np.array([model.gamma[name] for name in names]),
        beta=np.array([model.beta[name] for name in names]),
        s=model.s,
    )


def fit_model(
    records: Records, columns: Sequence[Column], diagnostics: Sequence[str], *, penalty: float = 1.0
) -> Model:
    """Fit the records, whose x and bounds follow the order of `columns` and `diagnostics`."""
    fit = fit_tacit(records, penalty=penalty)
    theta, errors, names = fit.parameters, fit.errors, _coefficient_names(columns)
    return Model(
        w=_named(diagnostics, theta.w),
        gamma=_named(names, theta.gamma),
        beta=_named(names, theta.beta),
        s=theta.s,
        columns=list(columns),
        standard_errors=StandardErrors(
            w=_named_errors(diagnostics, errors.w),
            gamma=_named_errors(names, errors.gamma),
            beta=_named_errors(names, errors.beta),
            s=_finite(errors.s),
            clustered=fit.clustered,
        ),
        convergence=fit.convergence,
        log_likelihood=fit.log_likelihood,
        penalty=penalty,
        records={kind: int((records.kind == kind).sum()) for kind in KINDS},
        warnings=fit.warnings,
    )


def _coefficient_names(columns: Sequence[Column]) -> list[str]:
    return [INTERCEPT, *(column.name for column in columns)]


def _named(names: Sequence[str], values: Floats) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


def _named_errors(names: Sequence[str], values: Floats) -> dict[str, float | None]:
    return {name: _finite(value) for name, value in _named(names, values).items()}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
