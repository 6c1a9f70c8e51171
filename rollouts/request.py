"""An agent's request, encoded once for the wire, the hash and the journal."""

import hashlib

from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message

NOTE = "switchpoint"  # a key of a request that is stored with the call and never sent
_NOT_THE_AGENTS = frozenset({"messages", "model", "stream", "stream_options", NOTE})


class Request:
    """A snapshot: the agent may change its history while the call is out.

    Given the `previous` request, what this one repeats of it is not hashed or kept again.
    """

    def __init__(self, body: Json, previous: "Request | None" = None) -> None:
        messages = body.get("messages")
        if not isinstance(messages, list | tuple) or not messages:
            raise TypeError("messages must be a list of one or more OpenAI chat messages")
        self.encoded: bytes = jsontext.dumps_array(messages)
        if previous and self.extends(previous):
            repeated, hashed_bytes = previous.parts, len(previous.encoded) - 1
            self._hashed: hashlib._Hash = previous._hashed.copy()
        else:
            repeated, hashed_bytes, self._hashed = [], 0, hashlib.sha256()
        self._hashed.update(self.encoded[hashed_bytes:-1])
        self.parts: list[bytes] = repeated + jsontext.dumps_each(messages[len(repeated) :])
        if set(map(type, messages)) != {dict}:
            messages = jsontext.loads(self.encoded)
            if not all(isinstance(message, dict) for message in messages):
                raise TypeError('each message must be a dict such as {"role": ..., "content": ...}')
        self.messages: list[Message] = list(messages)
        self.params = {k: v for k, v in body.items() if v is not None and k not in _NOT_THE_AGENTS}
        self.streaming = {"stream_options": o} if (o := body.get("stream_options")) else {}
        self.note: Json | None = body.get(NOTE)
        self.encoded_params = jsontext.dumps(self.params)
        whole = self._hashed.copy()
        whole.update(b"]" + self.encoded_params)
        self.hash = whole.hexdigest()[: jsontext.HASH_DIGITS]

    def extends(self, other: "Request") -> bool:
        """Whether this request's messages begin with all of the other's."""
        return self.encoded.startswith(memoryview(other.encoded)[:-1])
