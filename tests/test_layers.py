"""A folder imports only from the rows below its own, and only `flows` imports Prefect."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROWS = [
    ["app"],
    ["flows"],
    ["stages"],
    ["agents"],
    ["rollouts", "labeling", "fitting"],
    ["policy", "endpoints", "storage"],
    ["schemas"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}


def imports(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import"
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("folder", ROW_OF)
def test_imports_point_down(folder):
    for file, name in imports(folder):
        package, home, *_ = [*name.split("."), ""]
        assert folder == "flows" or not package.startswith("prefect"), f"{file} imports {name}"
        if package == "switchpoint":
            home = home if home in ROW_OF else "app"
            assert home == folder or ROW_OF[home] > ROW_OF[folder], f"{file} imports {name}"
