"""The interpreter inside the sandbox. It runs cells as a notebook does, keeping their variables."""

import ast
import contextlib
import io
import os
import random
import re
import resource
import traceback
from typing import Any

from switchpoint.agents.child import serve

MAX_OUTPUT = 4000
MAX_PROCESSES = 128
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]+")


class Output(io.TextIOBase):
    """Keeps the start and the end of what is printed."""

    def __init__(self) -> None:
        self._text = ""

    def write(self, text: str) -> int:
        self._text += text
        if len(self._text) > MAX_OUTPUT:
            half = MAX_OUTPUT // 2 - 10
            self._text = f"{self._text[:half]}\n[...]\n{self._text[-half:]}"
        return len(text)

    def __str__(self) -> str:
        return _ADDRESS.sub("0x...", self._text).strip()  # addresses would defeat replay


class Kernel:
    """The first request sets the limits, which cannot be raised again; the rest are cells."""

    def __init__(self) -> None:
        self._variables: dict[str, Any] | None = None

    def __call__(self, request: dict[str, Any]) -> dict[str, Any]:
        if self._variables is None:
            _prepare(request["megabytes"])
            self._variables = {"__name__": "__main__"}
            return {}
        output, failed = Output(), False
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            try:
                _run(request["code"], self._variables)
            except BaseException as error:
                failed = True
                output.write(_describe(error))
        return {"output": str(output), "failed": failed}


def _prepare(megabytes: int) -> None:
    import numpy

    random.seed(0)  # so that a replayed episode draws the same samples
    numpy.random.seed(0)
    resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20, megabytes << 20))
    resource.setrlimit(resource.RLIMIT_NPROC, (MAX_PROCESSES, MAX_PROCESSES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(1, 2)  # standard error is a file outside the sandbox; standard output goes nowhere


def _run(code: str, variables: dict[str, Any]) -> None:
    cell = ast.parse(code, "<cell>")
    last = cell.body.pop() if cell.body and isinstance(cell.body[-1], ast.Expr) else None
    exec(compile(cell, "<cell>", "exec"), variables)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), "<cell>", "eval"), variables)
        if value is not None:
            print(repr(value))


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == "<cell>"]
    place = f" on line {lines[-1]}" if lines else ""
    return f"Error{place}: {''.join(traceback.format_exception_only(error))}"


if __name__ == "__main__":
    serve(Kernel())
