"""The four classes under the event loops and web servers that services use, through a restart."""

import select
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import HOST, PROGRAMS, eventually, free_port, http_get


@pytest.mark.parametrize(
    ("environment", "classes", "sealed"),
    [
        ("threads", "blocking", True),
        ("default-timeout", "blocking", False),
        ("gevent", "blocking", False),
        ("eventlet", "blocking", True),
        ("asyncio", "async", False),
        ("uvloop", "async", False),
        ("uvloop", "async", True),
        ("gevent", "async", True),
        ("eventlet", "async", False),
    ],
)
def test_a_client_and_a_server_outlive_their_node(node, environment, classes, sealed):
    key_file = node.cluster.key_file if sealed else ""
    program = node.cluster.spawn(
        [sys.executable, PROGRAMS / "environment.py", environment, classes, node.client, key_file],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )

    def answered():
        program.stdin.write(b"\n")
        assert select.select([program.stdout], [], [], 30)[0], "a request outlasted its timeout"
        return int(program.stdout.readline())

    eventually(lambda: answered() == 50, "every request to be answered")
    node.kill()
    assert answered() == 0
    node.start()
    eventually(lambda: answered() == 50, "answers after the restart")
    program.communicate(timeout=30)
    assert program.returncode == 0


GUNICORN = "gunicorn web:wsgi --bind {host}:{port} --no-control-socket --workers 2 --preload"


@pytest.mark.parametrize(
    "command",
    [
        f"{GUNICORN} --worker-class sync",
        f"{GUNICORN} --worker-class gthread --threads 4",
        f"{GUNICORN} --worker-class gevent",
        "uvicorn web:asgi --host {host} --port {port} --workers 2 --loop uvloop --no-access-log",
    ],
    ids=["sync", "gthread", "gevent", "uvicorn"],
)
def test_web_workers_get_their_own_replies(cluster, command):
    node, port = cluster.add("--echo"), free_port()
    cluster.settle()
    server = cluster.spawn(
        [sys.executable, "-B", "-m", *command.format(host=HOST, port=port).split()],
        {"NODE": node.client, "KEY_FILE": cluster.key_file},
        cwd=PROGRAMS,
    )
    paths = [f"/{number}" for number in range(100)]

    def all_answered():
        with ThreadPoolExecutor(8) as pool:
            bodies = list(pool.map(lambda path: http_get(f"{HOST}:{port}", path), paths))
        assert all(body == path or body[0] != "/" for body, path in zip(bodies, paths, strict=True))
        return bodies == paths

    try:
        eventually(all_answered, "the workers to answer")
        node.kill()
        assert http_get(f"{HOST}:{port}", "/down") in ("Timeout", "OwnerLost", "NotSent")
        node.start()
        cluster.settle()
        eventually(all_answered, "answers after the restart")
    finally:
        # Killing it would leave its workers behind.
        server.terminate()
        server.wait(60)
