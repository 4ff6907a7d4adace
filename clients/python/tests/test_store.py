"""Entities with a real PostgreSQL server."""

import asyncio
import os
import pwd
import signal
import subprocess
import tempfile
from pathlib import Path

import asyncpg
import pytest
from counting import Counting
from harness import HOST, eventually, free_port
from service import entities
from test_entities import Actor, ask, has_fired, until

import ringway

SLOW_WRITES = """
CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(0.02); RETURN NEW; END';
CREATE TRIGGER slow BEFORE INSERT OR UPDATE ON ringway_entities
    FOR EACH ROW EXECUTE FUNCTION slow()"""


class Postgres:
    def __init__(self, directory):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        assert found, "these tests need Debian's package postgresql"
        self._programs, self._directory, self._port = found[-1], directory, free_port()
        self.url = f"postgresql://test@{HOST}:{self._port}/postgres"
        # It refuses to run as root.
        self._options = {"cwd": directory, "user": "postgres" if os.geteuid() == 0 else None}
        if os.geteuid() == 0:
            os.chown(directory, pwd.getpwnam("postgres").pw_uid, -1)
        self._run("initdb", "--no-sync", "--auth", "trust", "--username", "test")

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, "--pgdata", self._directory, *arguments]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=check, **self._options)

    def start(self):
        options = f"-h {HOST} -p {self._port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log", "log", "--options", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode", "immediate", check=False)


@pytest.fixture
def postgres():
    with tempfile.TemporaryDirectory() as directory:
        server = Postgres(directory)
        try:
            server.start()
            yield server
        finally:
            server.crash()


def test_killed_and_frozen_owners_lose_no_acknowledged_write(cluster, postgres):
    counting = Counting(cluster, "entities", 200, postgres.url)
    stayer, second, third = (counting.add() for _ in range(3))
    cluster.settle()

    def owns_keys(node):
        return node.json("/v1/status")["ranges"]

    def has_lost_its_keys(node):
        return node.name not in [m["name"] for m in stayer.json("/v1/members") if m["share"]]

    with counting.load(timeout=5):
        counting.hear_from(second)
        counting.applications[second].kill()
        counting.deploy(second)
        counting.hear_from(second)

        third.kill()
        eventually(lambda: has_lost_its_keys(third), "a failover")
        counting.hear_from(stayer, 300)
        third.start()
        counting.hear_from(third)
        cluster.settle(is_loaded=True)

        frozen = [second.process, counting.applications[second]]
        for process in frozen:
            process.send_signal(signal.SIGSTOP)
        eventually(lambda: has_lost_its_keys(second), "a failover")
        counting.hear_from(stayer, 300)
        for process in frozen:
            process.send_signal(signal.SIGCONT)
        eventually(lambda: owns_keys(second), "the node to return")
        counting.hear_from(second, 100)
    assert not counting.lost


def test_nothing_is_acknowledged_while_the_store_is_down(node, postgres):
    async def scenario():
        async with entities(Actor, node, store=ringway.PostgresStore(postgres.url)) as (_, client):
            assert await ask(client, ("key", ""), ("key", "timer kept 2")) == ["1", "2"]
            await asyncio.to_thread(postgres.crash)
            ends = await ask(client, ("key", ""), ("key", ""), ("key", ""), ("new", ""))
            assert ends[0] in ("SaveFailed", "StoreUnavailable")
            assert set(ends[1:]) == {"StoreUnavailable"}
            await asyncio.to_thread(postgres.start)
            await until(lambda: has_fired(client, "key", "kept"))
            assert await ask(client, ("key", ""), ("key", "end"), ("key", "")) == ["3", "4", "1"]

    asyncio.run(scenario())


def test_an_old_epoch_and_a_save_that_lands_late_are_fenced(postgres):
    async def scenario():
        store = ringway.PostgresStore(postgres.url)
        assert (
            await asyncio.gather(*(store.load(bytes([n]), 5) for n in range(8))) == [(1, None)] * 8
        )
        assert await store.save(b"\0", 5, 1, b"first")
        assert await store.load(b"\0", 5) == (3, b"first")
        assert not await store.save(b"\0", 5, 2, b"late")
        assert await store.load(b"\0", 6) == (4, b"first")
        assert not await store.save(b"\0", 5, 4, b"old owner")
        assert await store.load(b"\0", 5) is None
        await store.close()

    asyncio.run(scenario())


def test_a_store_takes_over_entities_and_timers_from_memory(node, postgres):
    def stored():
        return entities(Actor, node, store=ringway.PostgresStore(postgres.url))

    async def scenario():
        async with entities(Actor, node) as (first, client):
            await ask(client, ("key", "timer moved 4"))
            async with stored() as (second, _):
                await until(lambda: first.entity_count == 0)
                assert await ask(client, ("key", ""), ("plain", "")) == ["2", "1"]
                async with stored() as (third, _):
                    await until(lambda: second.entity_count == 0)
                    assert third.entity_count <= 1
                    await until(lambda: has_fired(client, "key", "moved"))
                    assert await ask(client, ("key", ""), ("plain", "")) == ["3", "2"]

    asyncio.run(scenario())


def test_an_overloaded_store_goes_on_serving_some(node, postgres):
    async def scenario():
        store = ringway.PostgresStore(postgres.url, connections=1)
        async with entities(Actor, node, store=store) as (_, client):
            await ask(client, ("first", ""))
            database = await asyncpg.connect(postgres.url)
            await database.execute(SLOW_WRITES)
            sessions = "SELECT sum(pid) FROM pg_stat_activity WHERE usename = 'test'"
            before = await database.fetchval(sessions)
            ends = await ask(client, *((str(number), "") for number in range(1000)))
            assert "1" in ends and "StoreUnavailable" in ends
            assert await database.fetchval(sessions) == before
            await database.close()

    asyncio.run(scenario())


def test_an_available_cluster_refuses_a_store(cluster):
    node = cluster.add("--consistency", "available")

    async def scenario():
        store = ringway.PostgresStore(f"postgresql://test@{HOST}:{free_port()}/postgres")
        async with entities(Actor, node, store=store) as (_, client):
            assert await ask(client, ("key", "")) == ["NoEpochs"]

    asyncio.run(scenario())
