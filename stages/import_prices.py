"""What the models of an import cost, when there may be no config to say."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from switchpoint.rollouts.importers.run import Call
from switchpoint.rollouts.importers.survey import Survey
from switchpoint.schemas.endpoint import Price
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.tables.core import PRICES
from switchpoint.stages.project import Project
from switchpoint.storage.database import Connection, fetch

Origin = Literal["option", "config", "lake", "log"]


class Priced(NamedTuple):
    price: Price
    origin: Origin


def price_arms(
    project: Project, con: Connection, arms: Sequence[Survey], given: Mapping[str, Price | None]
) -> dict[str, Priced]:
    """Prices for both arms or for neither, as one alone would make the other look free."""
    stored = {arm.arm: Priced(price, "lake") for arm in arms if (price := _stored(con, arm))}
    found = {
        arm.arm: _stated(project, arm, given[arm.arm])
        or stored.get(arm.arm)
        or _logged(arm.runs.priced)
        for arm in arms
    }
    priced = {arm: price for arm, price in found.items() if price}
    if len(priced) == len(found):
        return priced
    if any(price.origin != "log" for price in priced.values()):
        (arm,) = found.keys() - priced.keys()
        raise UserError(f"only one model has a price; add --{arm}-price, such as call=1")
    return {}


def store_prices(
    project: Project, con: Connection, arms: Sequence[Survey], prices: Mapping[str, Priced]
) -> None:
    """Append the prices that the lake does not have yet."""
    rows = [
        {"role": arm.arm, "model": arm.model, **prices[arm.arm].price.model_dump()}
        for arm in arms
        if prices and _stored(con, arm) != prices[arm.arm].price
    ]
    project.lake.append(PRICES, rows)


def _stated(project: Project, arm: Survey, given: Price | None) -> Priced | None:
    endpoint = project.config.endpoints.get(arm.arm)
    if endpoint and endpoint.price and (given is None or endpoint.model == arm.model):
        if given not in (None, endpoint.price):  # the config's would win in every view
            raise project.config.error(f"[{arm.arm}] already prices {arm.model}; change it there")
        return Priced(endpoint.price, "config")
    return Priced(given, "option") if given else None


def _stored(con: Connection, arm: Survey) -> Price | None:
    query = """SELECT * EXCLUDE (role, model, stored_at) FROM stored_prices
        WHERE role = ? AND model = ? ORDER BY stored_at DESC LIMIT 1"""
    rows = fetch(con, query, [arm.arm, arm.model])
    return Price(**rows[0]) if rows else None


def _logged(calls: Sequence[Call]) -> Priced | None:
    """The token prices that best explain the logged costs; with no tokens, their mean."""
    if not any(call.cost for call in calls):  # harnesses log 0 for a model that they cannot price
        return None
    counted = [(call.usage, call.cost) for call in calls if call.usage]
    if len(counted) < 3:
        return Priced(Price(call=sum(call.cost or 0.0 for call in calls) / len(calls)), "log")

    from scipy.optimize import nnls

    tokens = [(max(u.input - (u.cached or 0), 0), u.cached or 0, u.output) for u, _ in counted]
    rates = nnls(tokens, [(cost or 0.0) * 1e6 for _, cost in counted])[0]
    fresh, cached, output = (float(f"{rate:.4g}") for rate in rates)
    hits = any(row[1] for row in tokens)
    return Priced(Price(input=fresh, cached_input=cached if hits else None, output=output), "log")
