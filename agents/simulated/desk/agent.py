"""A support-desk agent that calls tools. It is written like any user's agent."""

import json
from typing import Any

INSTRUCTIONS = "Work through the ticket with the tools, then reply to the customer."


def tool(name: str, description: str, **properties: dict[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("open_ticket", "Read the ticket."),
    tool("look_up", "Read a record.", source={"enum": ["orders", "billing", "shipping", "terms"]}),
    tool("tag", "File the ticket.", label={"enum": ["late", "damaged", "wrong item", "other"]}),
    tool(
        "refund",
        "Pay money back. It cannot be undone.",
        method={"enum": ["card", "voucher", "transfer"]},
        in_full={"type": "boolean"},
    ),
    tool("write_note", "Leave a note for colleagues.", text={"type": "string"}),
]


async def run(task: Any, model: Any) -> bool:
    plan, done, spoiled = task.data["plan"], 0, False
    messages = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": task.prompt},
    ]
    while True:  # the handle ends the episode at max_steps
        due = plan[done] if done < len(plan) else None
        reply = await model.chat(messages, tools=TOOLS, gold=gold(due))
        if not reply.get("tool_calls"):
            return due is None and not spoiled
        call = reply["tool_calls"][0]
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        right_tool = due is not None and name == due["tool"]
        right = due is not None and right_tool and due["arguments"].items() <= arguments.items()
        # A wrong refund always spoils a ticket, a wrong tag seldom, and a wrong read never.
        spoiled |= name == "refund" and not right
        spoiled |= name == "tag" and right_tool and not right and task.data["audited"]
        if right or (right_tool and name != "look_up"):
            done += 1
            result = f"Part {done} is done."
        else:
            result = "Error: that does not help with this ticket now."
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]


def gold(due: dict[str, Any] | None) -> dict[str, Any]:
    """The right option at each decision point."""
    if due is None:
        return {"stop": "yes"}
    arguments = {f"{due['tool']}.{name}": value for name, value in due["arguments"].items()}
    return {"stop": "no", "tool": due["tool"], **arguments}
