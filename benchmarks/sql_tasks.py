"""Write tasks for the `sql` agent over DABench's insurance table, and a config that runs them.

    python benchmarks/sql_tasks.py DABENCH/da-dev-tables/insurance.csv OUT --count 120

The questions are drawn from templates, and each comes with the query that answers it.
"""

import argparse
import json
import random
from collections.abc import Callable
from pathlib import Path

NUMBERS = {"age": "age", "bmi": "bmi", "children": "number of children", "charges": "charges"}
AGGREGATES = {"AVG": "average", "MAX": "highest", "MIN": "lowest", "SUM": "total"}
REGIONS = ("northeast", "northwest", "southeast", "southwest")
CONDITIONS = {
    "sex": [(f"are {sex}", f"sex = '{sex}'") for sex in ("female", "male")],
    "smoker": [("smoke", "smoker"), ("do not smoke", "NOT smoker")],
    "region": [(f"live in the {region}", f"region = '{region}'") for region in REGIONS],
    "age": [(f"are older than {age}", f"age > {age}") for age in (30, 40, 50, 60)],
    "bmi": [(f"have a bmi below {bmi}", f"bmi < {bmi}") for bmi in (25, 30, 35)],
    "children": [(f"have exactly {n} children", f"children = {n}") for n in (0, 2, 3)],
}
CONFIG = """\
agent = "sql"
agent_revision = "1"
tasks = "tasks.jsonl"
max_steps = 4
checkpoint = "proposal"

[agent_options]
tables = [{table}]
rows = 4
example.question = "What is the average age of people whose region is northwest?"
example.query = "SELECT AVG(age) FROM insurance WHERE region = 'northwest'"

# A call is priced by the model's size, with Cheap's as the unit.
[cheap]
base_url = "http://127.0.0.1:8361/v1"
model = "SmolLM2-360M-Instruct"
concurrency = 1
price = {{ call = 1.0 }}
params = {{ temperature = 0.0, max_tokens = 60 }}

[strong]
base_url = "http://127.0.0.1:8362/v1"
model = "SmolLM2-1.7B-Instruct"
concurrency = 1
price = {{ call = 4.7 }}
params = {{ temperature = 0.0, max_tokens = 60 }}

[teacher]
base_url = "http://127.0.0.1:8362/v1"
model = "SmolLM2-1.7B-Instruct"
concurrency = 1
context_tokens = 4096
price = {{ call = 4.7 }}
params = {{ temperature = 0.0, max_tokens = 160 }}

[budget]
per_day = 10000.0

[deployment]
styles = ["raw", "restart"] # queries change nothing, so a restart is safe

[evaluate]
training_forks = 30
"""

Template = Callable[[random.Random, str, str], tuple[str, str]]


def count(_: random.Random, people: str, rows: str) -> tuple[str, str]:
    return f"How many {people} are there?", f"SELECT COUNT(*) FROM {rows}"


def aggregate(rng: random.Random, people: str, rows: str) -> tuple[str, str]:
    function, column = rng.choice(list(AGGREGATES)), rng.choice(list(NUMBERS))
    return (
        f"What is the {AGGREGATES[function]} {NUMBERS[column]} of {people}?",
        f"SELECT {function}({column}) FROM {rows}",
    )


def distinct(rng: random.Random, people: str, rows: str) -> tuple[str, str]:
    column = rng.choice(["age", "bmi"])
    return (
        f"How many different {column} values are there among {people}?",
        f"SELECT COUNT(DISTINCT {column}) FROM {rows}",
    )


def lookup(rng: random.Random, people: str, rows: str) -> tuple[str, str]:
    column = rng.choice(["age", "bmi"])
    word, order = rng.choice([("highest", "DESC"), ("lowest", "ASC")])
    return (
        f"Among {people}, what is the {column} of the one with the {word} charges?",
        f"SELECT {column} FROM {rows} ORDER BY charges {order} LIMIT 1",
    )


TEMPLATES: list[Template] = [count, count, aggregate, aggregate, aggregate, distinct, lookup]


def draw(rng: random.Random) -> dict[str, object]:
    columns = sorted(rng.sample(list(CONDITIONS), rng.choice([1, 1, 2])))
    words, tests = zip(*(rng.choice(CONDITIONS[column]) for column in columns), strict=True)
    template = rng.choice(TEMPLATES)
    people, rows = f"people who {' and '.join(words)}", f"insurance WHERE {' AND '.join(tests)}"
    prompt, query = template(rng, people, rows)
    features = {"kind": template.__name__, "conditions": len(columns)}
    return {"prompt": prompt, "query": query, "features": features}


def tasks(wanted: int) -> list[dict[str, object]]:
    """Distinct tasks, none of them the worked example. A longer list begins with a shorter one."""
    rng = random.Random(0)
    by_query: dict[str, dict[str, object]] = {}
    while len(by_query) < wanted:
        task = draw(rng)
        if f'"{task["query"]}"' not in CONFIG:
            by_query.setdefault(str(task["query"]), {"id": f"insurance-{len(by_query):03}", **task})
    return list(by_query.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=120, choices=range(1, 2001), metavar="N")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    lines = [json.dumps(task) + "\n" for task in tasks(args.count)]
    (args.out / "tasks.jsonl").write_text("".join(lines))
    config = CONFIG.format(table=json.dumps(str(args.table.resolve())))
    (args.out / "switchpoint.toml").write_text(config)


if __name__ == "__main__":
    main()
