"""Tasks from ALFWorld's download folder, with twelve features that are known before step 1."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from switchpoint.agents.alfworld.loop import GOAL_MARK
from switchpoint.schemas import jsontext
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.task import Feature, Split, Task

GAME = "game.tw-pddl"
SPLITS: dict[str, Split] = {
    "train": "train",
    "valid_train": "train",
    "valid_seen": "dev",
    "valid_unseen": "test",
}
FOOD = {"Apple", "Bread", "Egg", "Lettuce", "Potato", "Tomato"}
DISHES = {"Bowl", "Cup", "Kettle", "Mug", "Pan", "Plate", "Pot"}
UTENSILS = {"ButterKnife", "Fork", "Knife", "Ladle", "Spatula", "Spoon"}
CLOSING = {"Cabinet", "Drawer", "Fridge", "Microwave", "Safe"}
TABLES = {"CoffeeTable", "CounterTop", "Desk", "DiningTable", "Dresser", "Shelf", "SideTable"}


def read_tasks(folder: Path) -> list[Task]:
    """The solvable games under the download folder, its `json_2.1.1` or one split's folder."""
    games = list(_games(folder.absolute()))
    if not games:
        raise UserError(
            f"{folder}: no {GAME} under {', '.join(SPLITS)}; "
            "give the folder that `alfworld-download` fills (~/.cache/alfworld)"
        )
    return [task for split, path in games if (task := _task(split, path))]


def _games(folder: Path) -> Iterator[tuple[str, Path]]:
    for split in SPLITS:
        places = (folder / "json_2.1.1" / split, folder / split, folder)
        if place := next((p for p in places if p.name == split and p.is_dir()), None):
            yield from ((split, path) for path in sorted(place.glob(f"*/*/{GAME}")))


def _task(split: str, path: Path) -> Task | None:
    """None for the games that ALFWorld itself leaves out."""
    trial = path.parent
    if "movable" in trial.parent.name or "Sliced" in trial.parent.name:
        return None
    try:
        game = jsontext.loads(path.read_bytes())
        if not game.get("solvable"):
            return None
        goal = re.findall(rf'{GOAL_MARK}[^"]*', game["grammar"])[0]
        features = _features(trial.parent.name, game["pddl_problem"])
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise UserError(f"{path}: not an ALFWorld game ({type(error).__name__}: {error})") from None
    data: dict[str, Any] = {"game": str(path)}
    task_id = f"{split}/{trial.parent.name}/{trial.name}"
    return Task(id=task_id, prompt=goal, split=SPLITS[split], features=features, data=data)


def _features(name: str, problem: str) -> dict[str, Feature]:
    """`name` is such as pick_heat_then_place_in_recep-Apple-None-Fridge-10."""
    form, thing, _, target, _ = name.split("-")
    places = set(re.findall(r"\(receptacleAtLocation (\w+)", problem))
    return {
        "clean": "_clean_" in form,
        "heat": "_heat_" in form,
        "cool": "_cool_" in form,
        "two_objects": "_two_" in form,
        "under_lamp": form.startswith("look_"),
        "food": thing in FOOD,
        "dish": thing in DISHES,
        "utensil": thing in UTENSILS,
        "target_closes": target in CLOSING,
        "target_is_table": target in TABLES,
        "places": len(places),
        "closing_places": sum(place.partition("_")[0] in CLOSING for place in places),
    }
