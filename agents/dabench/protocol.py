"""The ReAct protocol, and the diagnostics that follow from it."""

import re
from dataclasses import dataclass

from switchpoint.agents.dabench.answers import values_in
from switchpoint.agents.dabench.sandbox import Execution
from switchpoint.schemas.messages import Message, answer_of

INSTRUCTIONS = """\
You answer a question about a data file by running Python. The file is in the current folder. \
pandas, NumPy, SciPy and scikit-learn are installed. Variables last from turn to turn, and you \
see only what you print. Each turn, write either

Thought: what to do next
```python
the code to run
```

and wait for its Observation, or, once you know the answer,

Final Answer: @name[value] for each name in the question's format"""
REMINDER = "Error: write one ```python block, or Final Answer: and each @name[value]."
PATIENCE = 2  # turns in a row without new output that count as no progress

_CODE = re.compile(r"```(?:python|py)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_FINAL = re.compile(r"final answer[ *]*:", re.IGNORECASE)
_OBSERVATION = re.compile(r"^[ \t*]*Observation[ *]*:", re.MULTILINE)
_DATA_FILE = re.compile(r"""read_\w+\(\s*['"]([^'"]+)['"]""")


@dataclass(frozen=True)
class Proposal:
    """At most one of `code` and `answer` is set."""

    code: str | None
    answer: str | None
    overreaches: bool  # it goes on after its code, to more code or a result it has not seen


def read_proposal(reply: Message) -> Proposal:
    text = answer_of(reply)
    code, final = _CODE.search(text), _FINAL.search(text)
    if code and not (final and final.start() < code.start()):
        rest = text[code.end() :]
        return Proposal(code[1], None, any(p.search(rest) for p in (_CODE, _FINAL, _OBSERVATION)))
    answer = text[final.end() :] if final else text
    return Proposal(None, answer if values_in(answer) else None, False)


class Progress:
    """One episode's signals, beside the built-in `repeat`, `unchanged` and `pressure`."""

    def __init__(self, prompt: str, file_name: str) -> None:
        self._names = values_in(prompt).keys()
        self._file_name = file_name
        self._outputs: set[str] = set()
        self._stalled = 0

    def of_proposal(self, reply: Message) -> dict[str, float]:
        """What a reply shows before it is executed."""
        proposal = read_proposal(reply)
        guesses = proposal.answer is not None and not self._outputs
        return {
            "invalid": proposal.code is None and proposal.answer is None,
            "protocol": proposal.overreaches or guesses,
            "mismatch": self._mismatches(proposal),
        }

    def of_execution(self, execution: Execution | None) -> dict[str, float]:
        """What a turn's result shows. A turn that ran no code has none."""
        output = execution.output if execution and not execution.failed else ""
        self._stalled = 0 if output and output not in self._outputs else self._stalled + 1
        if output:
            self._outputs.add(output)
        failed = execution is not None and execution.failed
        return {"tool_error": failed, "no_progress": self._stalled >= PATIENCE}

    def _mismatches(self, proposal: Proposal) -> bool:
        """It answers under other names than were asked for, or reads another file."""
        if proposal.answer is not None:
            return values_in(proposal.answer).keys() != self._names
        files = _DATA_FILE.findall(proposal.code or "")
        return any(file.removeprefix("./") != self._file_name for file in files)
