import time
from datetime import timedelta

import pytest
from support.seaweed import s3_server

from switchpoint.schemas.clock import now
from switchpoint.schemas.errors import Halt, UserError
from switchpoint.schemas.tables.core import CALLS, EPISODES, HOLDS
from switchpoint.storage import journal, lease
from switchpoint.storage.compaction import compact
from switchpoint.storage.database import connect
from switchpoint.storage.lake import Lake
from switchpoint.storage.lock import LakeBusy, exclusive, is_busy


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as address:
        yield address


@pytest.fixture
def machines(address, tmp_path, monkeypatch):
    """One lake, as two machines see it."""

    def on(machine):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / machine))
        return Lake(address(tmp_path.name))

    return on("here"), on("there")


def column(lake, query):
    return sorted(value for (value,) in connect(lake).execute(query).fetchall())


def test_another_machine_reads_the_same_rows_before_and_after_compaction(machines):
    here, there = machines
    for amount in range(4):
        here.append(HOLDS, [{"amount": amount}])
    assert column(there, "SELECT amount FROM stored_holds") == [0, 1, 2, 3]
    compact(here, fewest=2, grace=timedelta(0))
    assert column(there, "SELECT amount FROM stored_holds") == [0, 1, 2, 3]
    assert [copy.name for copy in there.work.rglob("*.parquet")] == there.names("holds")
    assert f"{here}/holds/" in there.read("views.sql").decode()


def test_a_write_that_breaks_off_leaves_the_old_document(machines):
    here, there = machines
    here.write("policy.json", b"old")
    with pytest.raises(KeyboardInterrupt), here.publishing("policy.json") as stream:
        stream.write(b"ne")
        raise KeyboardInterrupt
    assert there.read("policy.json") == b"old"
    assert there.read("model.json") is None


def test_one_machine_at_a_time_holds_the_lake(machines, monkeypatch):
    here, there = machines
    with exclusive(here):
        assert is_busy(there)
        with pytest.raises(LakeBusy, match="another machine"), exclusive(there):
            pass
    assert not is_busy(there)
    here.touch(f"{lease.FOLDER}/{here.machine}")  # as a lost machine leaves it
    with exclusive(here):  # itself, it need not wait
        pass
    here.touch(f"{lease.FOLDER}/{here.machine}")
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.5)
    time.sleep(1.1)  # S3 tells the time in seconds
    with exclusive(there):
        assert is_busy(there)


def test_a_holder_that_cannot_renew_reserves_no_more_money(machines):
    here, _ = machines
    with exclusive(here):
        log = journal.Journal(here)
        log.hold({"strong": 2.0})
        here.safe_until = time.time()
        log.hold({"strong": 1.0})
        with pytest.raises(Halt, match="lost touch"):
            log.hold({"strong": 1.5})


@pytest.mark.parametrize("redone", [False, True])
def test_a_journal_that_turns_up_after_its_work_was_redone_adds_only_spend(machines, redone):
    def work(lake):
        log = journal.Journal(lake)
        log.write(CALLS, {"key": "k", "role": "cheap", "called_at": now()})
        log.write(EPISODES, {"key": "k"})
        return log

    here, there = machines
    work(here)
    if redone:
        work(there).close()
    journal.recover(here)
    assert column(there, "SELECT key FROM stored_episodes") == ["k"]
    assert column(there, "SELECT key FROM stored_calls") == ["k", "late:k"][: 1 + redone]
    assert column(there, "SELECT calls FROM spend") == [1 + redone]


def test_a_missing_bucket_and_a_wrong_key_are_named(address, monkeypatch):
    with pytest.raises(UserError, match="no bucket ponds"):
        Lake(address("a").replace("lakes", "ponds"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(UserError, match=r"s3://lakes/a: .*ACCESS_DENIED.*AWS_SECRET") as refused:
        Lake(address("a"))
    assert "wrong-secret" not in str(refused.value)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("s3://name:se/cret@bucket/lake", "keys stay out of files"),
        ("gs://bucket/lake", "s3://bucket/prefix"),
        ("s3://bucket/lake?endpoint=http://127.0.0.1:1", "endpoint is not one of"),
    ],
)
def test_a_bad_address_is_refused_before_any_request(location, cause):
    with pytest.raises(UserError, match=cause) as refused:
        Lake(location)
    assert "cret@" not in str(refused.value)
