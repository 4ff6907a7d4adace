"""A handler that does as each payload says, and writes what it does to a shared journal.

A payload is a label and the seconds that the call takes. The key `account` also adds one to a
balance, with the SQL of docs/reference/guarantees.md. Calls stand still while a file `stall-NAME`
exists. It attaches once its input is closed.
"""

import asyncio
import importlib
import json
import os
import re
import signal
import sqlite3
import sys
import time
from pathlib import Path

import ringway

name, kind, address, guarantees = sys.argv[1:]
WRITE, READ = re.findall(r"```sql\n(UPDATE accounts .*?)\n```", Path(guarantees).read_text())
journal = os.open("journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
database = sqlite3.connect("accounts.db", isolation_level=None, timeout=30)
database.execute("PRAGMA synchronous = OFF")
# A patched `sleep` would let other greenlets run, which a driver written in C does not.
block = time.sleep
if kind == "gevent":
    importlib.import_module("gevent.monkey").patch_all()
elif kind == "eventlet":
    importlib.import_module("eventlet").monkey_patch()


def note(event, **details):
    entry = {"application": name, "event": event, "time": time.monotonic(), **details}
    os.write(journal, json.dumps(entry).encode() + b"\n")


def work(message):
    """Yields the seconds for which to sleep."""
    label, seconds = message.payload.decode().split()
    row = {"key": message.key.decode(), "epoch": message.epoch}
    note("start", label=label, **row)
    while os.path.exists(f"stall-{name}"):
        yield 0.05
    if message.key == b"account":
        [(balance,)] = database.execute(READ, row).fetchall()
    yield float(seconds)
    if message.key == b"account" and not (
        database.execute(WRITE, {**row, "balance": balance + 1}).rowcount
    ):
        raise RuntimeError("the key has a newer owner")
    note("end", label=label)


def handle(message):
    for seconds in work(message):
        block(seconds)
    return name


async def handle_async(message):
    for seconds in work(message):
        await asyncio.sleep(seconds)
    return name


async def block_the_loop(message):
    return handle(message)


async def serve_async():
    server = ringway.AsyncServer(handle_async if kind == "async" else block_the_loop, address)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, server.stop)
    await server.run()


note("loaded")
sys.stdin.read()
try:
    if kind in ("blocking", "gevent", "eventlet"):
        server = ringway.Server(handle, address)
        signal.signal(signal.SIGTERM, lambda *_: server.stop())
        server.run()
    else:
        asyncio.run(serve_async())
    note("stopped")
except ringway.HandlerTaken:
    note("taken")
