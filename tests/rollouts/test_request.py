from hypothesis import given
from hypothesis import strategies as st

from switchpoint.rollouts.request import Request
from switchpoint.schemas.jsontext import fingerprint

HISTORIES = st.lists(st.sampled_from("ab"), min_size=1, max_size=3)


@given(st.lists(HISTORIES))
def test_a_hash_is_of_the_whole_request_whatever_came_before(histories):
    request = None
    for history in histories:
        request = Request({"messages": [{"content": c} for c in history], "seed": 1}, request)
        assert request.hash == fingerprint(request.encoded, b'{"seed":1}')
