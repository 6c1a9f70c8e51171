"""Probes of one endpoint that need no agent."""

from collections.abc import AsyncIterator
from itertools import cycle, islice

from switchpoint.labeling.prompt import Question
from switchpoint.labeling.teacher import Labeler
from switchpoint.schemas.errors import CallFault
from switchpoint.schemas.reply import Reply
from switchpoint.schemas.trajectory import Step, Trajectory
from switchpoint.stages.decider_probe import probe_decider
from switchpoint.stages.probes.finding import Finding, Probe, asker
from switchpoint.stages.session import Session

TOKEN_CAP = 16  # the least that OpenAI takes
LONG_WORDS = 6000  # each is a token or more, so this passes the 4,096 at which Ollama cuts
_CAP_NAMES = ("max_tokens", "max_completion_tokens")
_ENDLESS = "Count from 1 to 200, in words."
_FILLER = ("tree", "road", "blue", "rain", "door", "ship", "fire")


async def probe_endpoint(session: Session, role: str) -> AsyncIterator[Finding]:
    """Raises `CallFault` or `Halt` where the endpoint gives no reply at all."""
    name, reply = await _first_reply(session, role)
    served = f" as {reply.served_model!r}" if reply.served_model else ""
    yield Probe(role, "auth").ok(f"answered{served} in {reply.seconds or 0:.1f} s")
    yield _token_cap(session, role, name, reply)
    price = session.config.endpoint(role).price
    if reply.usage.estimated and price and (price.input or price.output):
        yield Probe(role, "usage").warn(
            "it reports no token usage, so its spend is estimated, on the high side",
            "turn on usage reporting on the server, or give a price a call",
        )
    if role in ("cheap", "strong") and not reply.usage.estimated:
        yield await _long_prompt(session, role, name, reply.usage.input)
    elif role == "teacher":
        yield await _teacher(session)
    elif role == "decider":
        yield await _decider(session)


async def _capped(session: Session, role: str, name: str, prompt: str) -> Reply:
    endpoint = session.config.endpoint(role)
    params = {key: value for key, value in endpoint.params.items() if key not in _CAP_NAMES}
    capped = endpoint.model_copy(update={"params": params | {name: TOKEN_CAP}})
    return await asker(session, role, capped)({"messages": [{"role": "user", "content": prompt}]})


def _configured_cap(session: Session, role: str) -> str | None:
    return next((name for name in _CAP_NAMES if name in session.config.endpoint(role).params), None)


def _other(name: str) -> str:
    return _CAP_NAMES[name == _CAP_NAMES[0]]


async def _first_reply(session: Session, role: str) -> tuple[str, Reply]:
    """A reply, with the name of the token cap that the server took."""
    name = _configured_cap(session, role) or _CAP_NAMES[0]
    try:
        return name, await _capped(session, role, name, _ENDLESS)
    except CallFault as fault:
        if fault.reason != "bad_request" or name not in fault.detail:
            raise
    return _other(name), await _capped(session, role, _other(name), _ENDLESS)


def _token_cap(session: Session, role: str, name: str, reply: Reply) -> Finding:
    probe, configured = Probe(role, "token cap"), _configured_cap(session, role)
    if configured and configured != name:
        return probe.fail(f"it refuses {configured}", f"write {name} in its params instead")
    # Without usage, only the text tells: no token is this long on average.
    ran_on = len(str(reply.message.get("content") or "")) > 12 * TOKEN_CAP
    if ran_on if reply.usage.estimated else reply.usage.output > TOKEN_CAP + 1:
        return probe.warn(
            f"it ignores {name}: a cap of {TOKEN_CAP} tokens did not stop the reply",
            f"set {_other(name)} in its params, so that one reply cannot run away",
        )
    if reply.finish_reason == "length" or reply.usage.output >= TOKEN_CAP:
        return probe.ok(f"{name} stops a reply")
    return probe.ok(f"{name} is accepted; the reply ended before it")


async def _long_prompt(session: Session, role: str, name: str, short_tokens: int) -> Finding:
    probe = Probe(role, "long prompt")
    prompt = " ".join(islice(cycle(_FILLER), LONG_WORDS)) + "\nSay OK."
    try:
        tokens = (await _capped(session, role, name, prompt)).usage.input
    except CallFault as fault:
        if fault.reason != "overflow":
            raise
        return probe.warn(
            f"{LONG_WORDS:,} words overflow its context; an episode that does so is a failure",
            "raise the server's context length if your episodes get that long",
        )
    if short_tokens < tokens < LONG_WORDS * 0.9:
        return probe.warn(
            f"it counted {tokens:,} tokens in {LONG_WORDS:,} words, so it cuts prompts silently",
            "raise the server's context length (OLLAMA_CONTEXT_LENGTH), and turn compression off",
        )
    if tokens <= short_tokens:
        return probe.warn(
            "its count of prompt tokens does not follow the prompt, so a cut would go unnoticed",
            "make sure that the server's context holds your longest episode",
        )
    return probe.ok(f"it read all of {tokens:,} tokens")


async def _teacher(session: Session) -> Finding:
    probe, teacher = Probe("teacher", "JSON mode"), session.config.teacher
    assert teacher
    try:
        label = await Labeler(teacher).label(_sample_pair(), asker(session, "teacher"))
    except CallFault as fault:
        if fault.reason != "bad_request":
            raise
        return probe.fail(fault.detail, 'set response_format = "auto" under [teacher]')
    if label.answer.status in ("invalid", "refused"):
        return probe.warn(
            f"its answer on a sample pair is unusable: {label.answer.reason}",
            "raise its max_tokens or use a stronger teacher; such pairs get no window",
        )
    repaired = " at the second try" if label.repaired else ""
    return probe.ok(f"a valid answer{repaired}, with response_format {label.response_format}")


def _sample_pair() -> Question:
    def trajectory(role: str, *moves: tuple[str, str | None]) -> Trajectory:
        steps = [Step(n, role, act, None, seen, []) for n, (act, seen) in enumerate(moves, 1)]
        return Trajectory(role, [], steps)

    look, push = ("look", "A locked door and a key."), ("push door", "Error: it is locked.")
    cheap = trajectory("cheap", look, push, push, ("give up", None))
    strong = trajectory("strong", look, ("take key", "Taken."), ("unlock door", None))
    return Question("Open the door.", cheap, strong, lowest=1, highest=3)


async def _decider(session: Session) -> Finding:
    probe = Probe("decider", "logprobs")
    works, detail = await probe_decider(asker(session, "decider"), session.config.delegation.asking)
    fix = "serve it where top_logprobs come back, with its reasoning turned off"
    return probe.ok(detail) if works else probe.warn(detail, fix)
