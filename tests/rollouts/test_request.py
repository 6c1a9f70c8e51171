from hypothesis import given
from hypothesis import strategies as st

from switchpoint.rollouts.request import Request
from switchpoint.rollouts.tape import Tape
from switchpoint.schemas.jsontext import dumps, fingerprint, loads
from switchpoint.schemas.reply import Reply

# A lone surrogate needs the lenient encoder, which would write the large number otherwise.
CONTENTS = st.sampled_from(["a", "ab", "\ud83d", 2**63])
HISTORIES = st.lists(st.builds(dict, content=CONTENTS), min_size=1, max_size=3)


@given(st.lists(HISTORIES))
def test_a_hash_is_of_the_whole_request_whatever_came_before(histories):
    request = None
    for history in histories:
        request = Request({"messages": history, "seed": 1}, request)
        assert request.parts == list(map(dumps, history))
        assert request.encoded == b"[%b]" % b",".join(request.parts)
        assert request.hash == fingerprint(request.encoded, b'{"seed":1}')


@given(st.lists(HISTORIES))
def test_each_request_can_be_rebuilt_from_the_rows_so_far(histories):
    rows, stored, request = [], [], None
    tape = Tape(rows.append, "key", "task")
    for history in histories:
        request = Request({"messages": history}, request)
        tape.record(request, Reply(b"{}", {}), "model", 1)
    for history, row in zip(histories, rows, strict=True):
        stored += loads(row["new_messages"])
        runs = zip(row["message_runs"][::2], row["message_runs"][1::2], strict=True)
        rebuilt = [message for start, end in runs for message in stored[start:end]]
        assert list(map(dumps, rebuilt)) == list(map(dumps, history))
