"""Small agent logs of our own, in each format that `import` reads."""

import json

from switchpoint.rollouts.importers.files import zipfile


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1))
    return path


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def chat(task, success, actions=("look", "answer"), **fields):
    """A run as OpenAI messages, each action followed by its observation."""
    messages = [{"role": "user", "content": f"Do task {task}."}]
    for action in actions:
        messages.append({"role": "assistant", "content": action})
        messages.append({"role": "user", "content": f"result of {action}"})
    return {"task_id": task, "messages": messages, "success": success} | fields


def intercode(task, rewards, valid):
    turns = {
        "actions": [f"SELECT {n}" for n in range(len(valid))],
        "observations": ["[(1,)]" if ran else "Error executing query" for ran in valid],
        "rewards": rewards,
        "valid_action": valid,
    }
    summary = {"max_reward": max(rewards), "turns_max": 10}
    record = {"task_id": task, "query": f"Question {task}", "hardness": "extra"}
    return record | {"turn_history": turns, "summary": summary}


def tau2(*endings):
    """A results file with one simulation for each (termination reason, reward)."""
    lookup = {"id": "c1", "name": "find", "arguments": {"code": "X"}, "requestor": "assistant"}
    messages = [
        {"role": "assistant", "content": "Hi! How can I help you today?", "usage": None},
        {"role": "user", "content": None, "tool_calls": [lookup | {"requestor": "user"}]},
        {"role": "tool", "id": "c0", "content": "only the user sees this", "requestor": "user"},
        {"role": "user", "content": "Cancel my trip."},
        {"role": "assistant", "content": None, "tool_calls": [lookup], "cost": 0.5},
        {"role": "tool", "id": "c1", "content": "?", "requestor": "assistant", "error": True},
        {"role": "assistant", "content": "Sorry.", "cost": 0.25},
    ]
    return {
        "info": {
            "agent_info": {"llm": "small", "llm_args": {"api_key": "planted-secret"}},
            "environment_info": {"domain_name": "airline", "policy": "Be kind."},
        },
        "tasks": [{"id": "0", "user_scenario": {"instructions": {"reason_for_call": "Cancel."}}}],
        "simulations": [
            {"task_id": str(n), "trial": 0, "termination_reason": ending, "messages": messages}
            | {"reward_info": {"reward": reward}}
            for n, (ending, reward) in enumerate(endings)
        ],
    }


def mini_swe(folder, instance, status="Submitted", model="small"):
    messages = [
        {"role": "user", "content": "<pr_description>Fix it.</pr_description> Use bash."},
        {"role": "assistant", "content": "```bash\nfalse\n```", "extra": {"cost": 0.5}},
        {"role": "user", "content": "<returncode>1</returncode>"},
        {"role": "user", "content": "No tool call.", "extra": {"interrupt_type": "FormatError"}},
        {"role": "assistant", "content": "```bash\nsubmit\n```"},
        {"role": "exit", "content": "diff"},
    ]
    info = {"exit_status": status, "config": {"model": {"model_name": model}}}
    document = {"info": info, "messages": messages, "trajectory_format": "mini-swe-agent-1.1"}
    return write(folder / instance / f"{instance}.traj.json", document)


def harbor_trial(folder, task, reward, exception=None):
    """A trial whose agent summarised its history once."""
    head = {"schema_version": "ATIF-v1.7", "agent": {"name": "a", "model_name": "small"}}
    call = {"tool_call_id": "c1", "function_name": "bash", "arguments": {"cmd": "ls"}}
    first = [
        {"source": "user", "message": "List the files."},
        {
            "source": "agent",
            "message": "",
            "tool_calls": [call],
            "observation": {"results": [{"source_call_id": "c1", "content": "a.txt"}]},
            "metrics": {"prompt_tokens": 9, "completion_tokens": 2, "logprobs": [-0.5, -1.5]},
        },
    ]
    second = [
        {"source": "user", "message": "Summary.", "is_copied_context": True},
        {"source": "agent", "message": "Questions?", "is_copied_context": True},
        {"source": "user", "message": "Answers.", "is_copied_context": True},
        {"source": "agent", "message": "Done."},
    ]
    continued = {"continued_trajectory_ref": "trajectory.cont-1.json"}
    write(folder / "agent" / "trajectory.json", head | continued | {"steps": first})
    write(folder / "agent" / "trajectory.cont-1.json", head | {"steps": second})
    result = {
        "task_name": task,
        "verifier_result": {"rewards": {"reward": reward}},
        "exception_info": exception and {"exception_type": exception},
    }
    write(folder / "result.json", result)


def inspect_sample(number, scores, **fields):
    reply = {"id": "m2", "role": "assistant", "content": "attachment://ab12", "source": "generate"}
    usage = {"input_tokens": 5, "input_tokens_cache_read": 20, "output_tokens": 3}
    grading = {"choices": [{"message": {"id": "m9"}}], "usage": usage | {"output_tokens": 99}}
    return {
        "id": number,
        "epoch": 1,
        "input": "Add 2 and 2.",
        "messages": [{"role": "user", "content": "Add 2 and 2."}, reply],
        "events": [
            {"event": "model", "output": {"choices": [{"message": reply}], "usage": usage}},
            {"event": "model", "output": grading},
        ],
        "attachments": {"ab12": "4"},
        "scores": {name: {"value": value} for name, value in scores.items()},
    } | fields


def inspect_archive(path, samples, header="header.json"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr(header, json.dumps({"eval": {"task": "sums", "model": "mock/small"}}))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
    return path
