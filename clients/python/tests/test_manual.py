"""Runs the code of the manual's Python pages, from the installed wheel too."""

import asyncio
import collections
import contextlib
import itertools
import os
import random
import re
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest
from harness import DOCS, PACKAGE, eventually, from_environment

import ringway

PAGE = (DOCS / "guides/python.md").read_text()
PROGRAMS = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL))
# Long enough for the keys of a handler with `state` to start moving.
LOPSIDED_SECONDS = 15


def command(name, node, python=sys.executable):
    return [python, "-c", PROGRAMS[name].replace("127.0.0.1:7410", node.client)]


def run(name, node, python=sys.executable):
    directory = node.cluster.directory
    return subprocess.check_output(
        command(name, node, python), cwd=directory, text=True, timeout=60
    )


def attach(name, node):
    """Starts a handler of the manual, and waits until it answers for the node."""
    eventually(lambda: node.get("/readyz"), "the node to be ready")
    node.cluster.spawn(command(name, node))

    def answers(client, key):
        try:
            return client.request(key, name_owner=True).owner == node.name
        except (ringway.NoHandler, ringway.Busy):
            return False

    keys = (f"probe-{number}" for number in itertools.count())
    with ringway.Client(node.client) as client:
        eventually(lambda: answers(client, next(keys)), "the handler to attach")


def test_every_program_on_the_page_is_run_here():
    assert len(PROGRAMS) == PAGE.count("```python")
    assert set(PROGRAMS) == {
        "ask.py",
        "ask_many.py",
        "counter.py",
        "cached_counter.py",
        "async_counter.py",
        "async_ask.py",
        "limiter.py",
        "listen.py",
    }


@pytest.mark.parametrize("handler", ["counter.py", "cached_counter.py", "async_counter.py"])
def test_the_programs_work_together(node, handler):
    attach(handler, node)
    assert run("ask.py", node).startswith("2 ")
    assert run("async_ask.py", node) == "1 1 1\n"
    assert run("ask_many.py", node) == "1\n1\n1\n"


def test_the_readme_has_the_counter_of_the_guide():
    (program,) = re.findall(r"```python\n(.*?)```", (DOCS / "../README.md").read_text(), re.DOTALL)
    assert program.replace("visits", "counts") == PROGRAMS["counter.py"]


def test_the_limiter_limits(node):
    attach("limiter.py", node)
    with ringway.Client(node.client) as client:
        assert [client.request(key).payload for key in "aaab"] == [b"yes", b"yes", b"no", b"yes"]


def test_chat_rooms_keep_their_lines_and_members_through_a_leave(steady_cluster):
    cluster = steady_cluster
    nodes = [cluster.add() for _ in range(2)]
    for node in nodes:
        eventually(lambda node=node: node.get("/readyz"), "the node to be ready")
        cluster.spawn([sys.executable, PACKAGE / "examples/chat.py", node.client])
    cluster.settle()
    stayer, leaver = nodes
    assert run("listen.py", stayer) == "room:lobby hello\n"
    rooms, long_line = [f"room:{number}" for number in range(60)], "x" * 1000
    with ringway.Client(stayer.client, key_file=cluster.key_file) as client:
        pushes = client.pushes()
        said = client.request_many((room, long_line) for room in rooms for _ in range(50))
        assert collections.Counter(map(type, said)) == {ringway.Reply: 3000}
        owners = client.request_many([(room, "") for room in rooms], name_owner=True)
        assert {reply.owner for reply in owners} == {stayer.name, leaver.name}
        leaver.process.terminate()
        assert leaver.process.wait(60) == 0
        client.request_many((room, "bye") for room in rooms)
        assert {pushes.get(30) for _ in rooms} == {ringway.Push(r.encode(), b"bye") for r in rooms}
        for reply in client.request_many((room, "") for room in rooms):
            assert reply.payload.decode().split("\n") == [long_line] * 49 + ["bye"]


def tutorial_script():
    """The tutorial's commands, with each of its files written or edited where the page says."""
    page, files, script = (DOCS / "tutorial.md").read_text(), {}, ""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            script += code
            continue
        if header := re.match(r"# (\w+\.py)\n", code):
            name = header[1]
            files[name] = code.removeprefix(header[0])
            assert name != "chat.py" or files[name] in (PACKAGE / "examples/chat.py").read_text()
        else:
            name, signature = "chat.py", code.splitlines()[0]
            old = re.search(rf"{re.escape(signature)}\n( {{8}}.*\n)+", files[name])[0]
            files[name] = files[name].replace(old, code)
        script += f"cat > {name} <<'END'\n{files[name]}END\n"
    return script


def test_the_tutorial_runs_as_written(tmp_path):
    site = f"127.{random.randrange(1, 255)}.{random.randrange(1, 255)}."
    script = "export RINGWAY_CLIENT=127.0.0.1:7410 RINGWAY_ADMIN=127.0.0.1:7411\n"
    script = (script + tutorial_script()).replace("127.0.0.", site).replace(":74", ":274")
    programs = [Path(path).parent for path in (from_environment("RINGWAY_BINARY"), sys.executable)]
    variables = {"PATH": os.pathsep.join(map(str, [*programs, os.environ["PATH"]]))}
    # On a busy machine a node may stall past the default lease, as if dead.
    variables |= {"RINGWAY_LEASE": "2s", "RINGWAY_SHARDS": "1", "RINGWAY_PINNING": "off"}
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euc", script],
            cwd=tmp_path,
            env=variables,
            stdout=output,
            start_new_session=True,
        )
    try:
        assert shell.wait(120) == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    printed = (tmp_path / "output").read_text()
    *whole, lost, kept = re.findall(r"^ +(\d+) (.*)$", printed, re.MULTILINE)
    assert whole == [("30", "hello")] * 3
    assert (lost[1], kept[1]) == ("(earlier lines may be lost)", "hello")
    assert int(lost[0]) + int(kept[0]) == 30
    assert re.findall("heard: (.*)", printed) == ["good morning", "still here"]


def test_the_bare_client_of_the_protocol_page_works(echo):
    page = (DOCS / "reference/client-protocol.md").read_text()
    program = page.split("```python\n")[1].split("```")[0]
    program = program.replace("7410", echo.client.split(":")[1])
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "b'hello'\n"


def test_the_wheel_works_in_a_fresh_environment(echo, tmp_path):
    venv.create(tmp_path / "fresh")
    python = tmp_path / "fresh/bin/python"
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.check_call([*pip, "--python", python, "install", from_environment("RINGWAY_WHEEL")])
    assert list(tmp_path.glob("fresh/lib/*/site-packages/ringway/py.typed"))
    assert run("ask.py", echo, python).startswith("hello ")
    assert run("async_ask.py", echo, python) == "hello hello hello\n"


def test_counters_stay_right_while_a_node_is_killed(cluster):
    nodes = [cluster.add() for _ in range(3)]
    for node in nodes:
        attach("counter.py", node)
    cluster.settle()
    victim, entry, _ = nodes
    history = {f"user:{number}": [] for number in range(60)}

    def owners(results):
        return [result.owner for result in results if isinstance(result, ringway.Reply)]

    async def drive(client, key, results):
        """Asks until 20 replies have come from a survivor after the kill."""
        left = 20
        while left:
            try:
                results.append(await client.request(key, name_owner=True))
                left -= victim.process.poll() is not None and results[-1].owner != victim.name
            except ringway.RingwayError as error:
                results.append(error)
            await asyncio.sleep(0.02)

    async def scenario():
        async with ringway.AsyncClient(entry.client) as client, asyncio.timeout(90):
            driving = asyncio.gather(*(drive(client, *item) for item in history.items()))
            while min(len(owners(results)) for results in history.values()) < 10:
                await asyncio.sleep(0.05)
            victim.kill()
            await driving

    asyncio.run(scenario())

    moved = [key for key, results in history.items() if owners(results)[0] == victim.name]
    assert 5 < len(moved) < 40
    errors = collections.Counter()
    for key, results in history.items():
        last, doubtful = None, 0
        for result in results:
            if isinstance(result, ringway.RingwayError):
                errors[type(result)] += 1
                doubtful += result.may_have_been_handled
                continue
            stayed = last is not None and last.owner == result.owner
            assert 1 <= int(result.payload) - (int(last.payload) if stayed else 0) <= 1 + doubtful
            assert last is None or result.epoch >= last.epoch + (not stayed), key
            last, doubtful = result, 0
    assert set(errors) <= {ringway.OwnerLost, ringway.LeaseEnded}


def test_a_counter_that_hands_nothing_over_loses_no_count_under_lopsided_load(steady_cluster):
    cluster = steady_cluster
    nodes = [cluster.add() for _ in range(3)]
    for node in nodes:
        attach("cached_counter.py", node)
    cluster.settle()
    assert [node.json("/v1/status")["movable"] for node in nodes] == [False] * 3
    with ringway.Client(nodes[0].client, key_file=cluster.key_file) as client:
        firsts = client.request_many([(f"k{n}", "") for n in range(3000)], name_owner=True)
        keys = [f"k{n}" for n, reply in enumerate(firsts) if reply.owner == nodes[0].name]
        start = time.monotonic()
        for count in itertools.count(2):
            replies = client.request_many([(key, "") for key in keys], name_owner=True)
            assert {(reply.owner, int(reply.payload)) for reply in replies} == {("node-0", count)}
            if time.monotonic() - start > LOPSIDED_SECONDS:
                break
            time.sleep(0.02)
    assert nodes[0].json("/v1/cluster")["nodes"][0]["load"]["work"] > 0.02


def test_keys_may_move_only_under_a_server_that_loses_nothing_by_it(cluster):
    programs = {
        "ringway.Server(print, address).run()": False,
        "ringway.Server(print, address, stateless=True).run()": True,
        "ringway.Server(print, address, state=ringway.State(save=str, restore=int)).run()": True,
        "asyncio.run(ringway.AsyncServer(print, address, stateless=True).run())": True,
        "asyncio.run(ringway.EntityServer(Forgetful, address).run())": False,
        "asyncio.run(ringway.EntityServer(Saving, address).run())": True,
    }
    classes = "class Forgetful(ringway.Entity): pass\nclass Saving(Forgetful): save = restore = str"
    nodes = [cluster.add() for _ in programs]
    for node, program in zip(nodes, programs, strict=True):
        eventually(lambda node=node: node.get("/readyz"), "the node to be ready")
        head = f"import asyncio, ringway\naddress = {node.client!r}\n{classes}"
        cluster.spawn([sys.executable, "-c", f"{head}\n{program}"])
    for node, (program, is_movable) in zip(nodes, programs.items(), strict=True):
        eventually(lambda node=node: node.get("/readyz?handler"), "the node to have keys")
        assert node.json("/v1/status")["movable"] == is_movable, program
