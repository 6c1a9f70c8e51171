"""An agent that follows a parcel from depot to depot. It is written like any user's agent."""

import json
from typing import Any

INSTRUCTIONS = "Ask each depot where the parcel went. Report the depot that holds it."

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {
                "type": "object",
                "properties": {"depot": {"type": "string"}},
                "required": ["depot"],
            },
        },
    }
    for name, description in [
        ("ask", "Ask a depot about the parcel."),
        ("report", "Name the depot that holds the parcel. This ends the task."),
    ]
]


async def run(task: Any, model: Any) -> bool:
    route = task.data["route"]
    messages = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": task.prompt},
    ]
    while True:  # the handle ends the episode at max_steps
        reply = await model.chat(messages, tools=TOOLS)
        messages.append(reply)
        if not reply.get("tool_calls"):
            messages.append({"role": "user", "content": "Error: call one of the tools."})
        for call in reply.get("tool_calls") or []:
            depot = named_depot(call["function"]["arguments"])
            if call["function"]["name"] == "report" and depot is not None:
                return bool(depot == route[-1])
            result = ask(route, depot)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def named_depot(arguments: str) -> str | None:
    try:
        return str(json.loads(arguments)["depot"])
    except (ValueError, KeyError, TypeError):
        return None


def ask(route: list[str], depot: str | None) -> str:
    if depot is None:
        return "Error: the arguments must be a JSON object with a depot."
    if depot not in route:
        return f"Error: {depot} has no record of this parcel."
    if depot == route[-1]:
        return f"The parcel is held at {depot}."
    return f"The parcel was sent on to {route[route.index(depot) + 1]}."
