"""One suite for the three stores, and one for the runtimes."""

import asyncio
import shutil
import uuid
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from runtime_contract import check_runtime, check_service_runtime
from service_fixtures import build_wait_script

from onceward.hosts.lockstep_ports import LockstepStore
from onceward.hosts.recurring_ports import LockstepRuntime
from onceward.ports import PortError
from onceward_properties.recurring.runtime import SimulatedRuntime
from onceward_properties.simulator.environment import CallRejectedError
from onceward_properties.simulator.store import STORE_OPERATIONS, SimulatedStore
from onceward_service.runtimes.launch import LaunchConfig
from onceward_service.runtimes.run_records import RunExit, classify_exit
from onceward_service.service import ServiceOptions
from onceward_service.stores.batching import BatchingStore
from onceward_service.stores.postgres import PostgresDatabase
from onceward_service.stores.sqlite import SqliteDatabase
from onceward_spec.recurring import calls

REAL_STORES = ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)]


@dataclass(frozen=True)
class Count:
    value: int
    text: str = ""


class SynchronousPorts:
    """Wraps lockstep `ports`, and answers each of their calls at once with `answer_call`."""

    def __init__(self, ports, answer_call):
        self._ports, self._answer_call = ports, answer_call

    def __getattr__(self, name):
        async def await_method(*arguments):
            return await getattr(self._ports, name)(*arguments)

        async def call_method(*arguments):
            coroutine, result = await_method(*arguments), None
            try:
                while True:
                    result = self._answer_call(coroutine.send(result))
            except StopIteration as stop:
                return stop.value
            except CallRejectedError:
                raise PortError("rejected") from None

        return call_method


@pytest.fixture(params=["simulated", *REAL_STORES])
def open_store(request, tmp_path):
    simulated, project_name = SimulatedStore(), uuid.uuid4().hex
    url = request.param == "postgres" and request.getfixturevalue("postgres").url

    @asynccontextmanager
    async def open_store():
        if request.param == "simulated":
            yield SynchronousPorts(
                LockstepStore(), lambda call: STORE_OPERATIONS[type(call)](simulated, call)
            )
            return
        database = (
            PostgresDatabase(url, project_name, print) if url else SqliteDatabase(tmp_path / "db")
        )
        store = BatchingStore(database)
        while not await store.try_acquire():
            await asyncio.sleep(0.01)
        try:
            yield store
        finally:
            await store.close()

    return open_store


def test_values_outlive_the_connection_and_scan_in_key_order(open_store):
    keys = ["a%/1", "a%/B", "a%/a", "a%/é"]

    async def check():
        async with open_store() as store:
            for key in (*reversed(keys), "ab/1", "a%0", "a%/deleted"):
                await store.put(key, Count(0, f"{key}\0'"))
            await store.delete("a%/deleted")
            await store.delete("never stored")
        async with open_store() as store:
            assert await store.scan("a%/", Count) == [Count(0, f"{key}\0'") for key in keys]
            assert await store.get("a%/deleted", Count) is None

    asyncio.run(check())


@pytest.mark.parametrize("open_store", REAL_STORES, indirect=True)
@pytest.mark.parametrize("key", ["a\0b", "a\ud800", "a" * 3000], ids=["nul", "surrogate", "long"])
def test_invalid_key_reads_as_absent_and_fails_only_its_own_write(open_store, key):
    async def check():
        async with open_store() as store:
            await store.put("a", Count(1))
            batch = store.put(key, Count(2)), store.get(key, Count), store.put("b", Count(3))
            error, *results = await asyncio.gather(*batch, return_exceptions=True)
            assert isinstance(error, PortError) and "cannot be stored" in error.code
            assert results == [None, None]
            assert await store.scan(key, Count) == []
            assert await store.scan("", Count) == [Count(1), Count(3)]

    asyncio.run(check())


def test_transactions_are_serializable_and_a_failed_one_affects_no_other(open_store):
    def transfer(source, target):
        if source.value == 0:
            raise LookupError
        return {"from": Count(source.value - 1), "to": Count(target.value + 1)}, target.value

    async def check():
        async with open_store() as store:
            await store.put("from", Count(150))
            assert await store.transact("to", Count, lambda old: old or Count(0)) == Count(0)
            assert await store.transact("none", Count, lambda old: old) is None
            reads = {"from": Count, "to": Count}
            transfers = [store.transact_many(reads, transfer) for _ in range(200)]
            results = await asyncio.gather(*transfers, return_exceptions=True)
            assert sorted(result for result in results if isinstance(result, int)) == [*range(150)]
            assert sum(isinstance(result, LookupError) for result in results) == 50
            await store.transact_many({}, lambda: ({"from": None}, None))
            assert await store.scan("", Count) == [Count(150)]

    asyncio.run(check())


def test_failed_commit_fails_every_transaction_of_its_batch(tmp_path):
    class FullDatabase(SqliteDatabase):
        def write(self, rows):
            raise PortError("full")

    def insert_once(old):
        if old:
            raise LookupError
        return {"k": Count(1)}, None

    async def check():
        store = BatchingStore(FullDatabase(tmp_path / "db"))
        await store.try_acquire()
        inserts = [store.transact_many({"k": Count}, insert_once) for _ in range(2)]
        results = await asyncio.gather(*inserts, store.get("k", Count), return_exceptions=True)
        await store.close()
        return [type(result) for result in results]

    assert asyncio.run(check()) == [PortError, PortError, type(None)]


@pytest.mark.slow
def test_projects_share_a_database_and_each_has_one_owner(postgres):
    databases = [PostgresDatabase(postgres.url, name, print) for name in ("one", "one", "two")]
    owner, standby, other_project = databases
    with closing(owner), closing(standby), closing(other_project):
        assert [database.try_acquire() for database in databases] == [True, False, True]
        owner.write({"key": b"1"})
        assert (owner.read(["key"]), other_project.read(["key"])) == ({"key": b"1"}, {})


def test_simulated_runtime_meets_the_contract():
    runtime = SimulatedRuntime(lambda *_: None, [], False)
    methods = {
        calls.CreateSession: runtime.create_session,
        calls.Prompt: runtime.admit_prompt,
        calls.Interrupt: runtime.interrupt_session,
        calls.ReadStatus: runtime.read_statuses,
        calls.ReadList: runtime.read_lists,
    }

    def get_turn_count():
        return sum(session.admitted for session in runtime.sessions.values())

    def finish_turns():
        runtime.end_turn(runtime.sessions["ses_job.1"], "succeeded")

    ports = SynchronousPorts(LockstepRuntime(), lambda call: methods[type(call)](call))
    asyncio.run(check_runtime(ports, "any", get_turn_count, finish_turns))


def test_local_commands_meet_the_contract(project, tmp_path):
    starts, script = Path("starts"), f"printf x >> starts; {build_wait_script('go')}"
    starts.touch()
    launch = LaunchConfig(str(tmp_path), (shutil.which("sh"), "-c", script), "/usr/bin:/bin")
    options = ServiceOptions(project.directory)
    asyncio.run(
        check_service_runtime(options, launch, lambda: len(starts.read_text()), Path("go").touch)
    )


@pytest.mark.parametrize(
    ("code", "cause", "stop_requested", "expected_outcome"),
    [
        (0, None, False, "succeeded"),
        (0, "limit", False, "succeeded"),
        (0, "background-limit", False, "succeeded"),
        (0, "signal", True, "succeeded"),
        (3, None, False, "failed"),
        (3, "signal", True, "failed"),
        (-9, None, False, "failed"),
        (None, "limit", False, "failed"),
        (None, "signal", True, "interrupted"),
        (None, "signal", False, "cut"),
        (None, None, False, "cut"),
    ],
)
def test_exit_status_outranks_a_later_termination(code, cause, stop_requested, expected_outcome):
    assert classify_exit(RunExit(0, code, cause), stop_requested).outcome == expected_outcome
