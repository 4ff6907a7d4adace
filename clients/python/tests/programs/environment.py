"""A handler and its callers in one process, under the event loop or the patches named first.

For each line of its input it makes 50 requests at once, and prints how many were answered.
"""

import asyncio
import contextlib
import importlib
import socket
import sys

import ringway

environment, classes, address, key_file = sys.argv[1:]
options = {"key_file": key_file or None}
WORDS = [str(number).encode() for number in range(50)]

# The package is imported before any patch, as under a web server that preloads.
if environment == "gevent":
    importlib.import_module("gevent.monkey").patch_all()
elif environment == "eventlet":
    importlib.import_module("eventlet").monkey_patch()
elif environment == "default-timeout":
    socket.setdefaulttimeout(600)


def lines():
    """Reads without keeping greenlets from running."""
    while importlib.import_module("select").select([sys.stdin], [], []) and sys.stdin.readline():
        yield


def blocking():
    threading = importlib.import_module("threading")
    server = ringway.Server(lambda message: message.payload, address, **options)
    serving = threading.Thread(target=server.run)
    serving.start()

    def ask(word, answered):
        with contextlib.suppress(ringway.RingwayError):
            answered.append(client.request(word, word, timeout=1).payload == word)

    with ringway.Client(address, **options) as client:
        for _ in lines():
            answered = []
            callers = [threading.Thread(target=ask, args=(word, answered)) for word in WORDS]
            for caller in callers:
                caller.start()
            for caller in callers:
                caller.join()
            print(sum(answered), flush=True)
    server.stop()
    serving.join()


async def asynchronous():
    async def handle(message):
        return message.payload

    async def ask(word):
        with contextlib.suppress(ringway.RingwayError):
            return (await client.request(word, word, timeout=1)).payload == word
        return False

    server = ringway.AsyncServer(handle, address, **options)
    serving = asyncio.create_task(server.run())
    async with ringway.AsyncClient(address, **options) as client:
        rounds = lines()
        while await asyncio.to_thread(next, rounds, "end") is None:
            print(sum(await asyncio.gather(*map(ask, WORDS))), flush=True)
    server.stop()
    await serving


if classes == "blocking":
    blocking()
else:
    (importlib.import_module("uvloop") if environment == "uvloop" else asyncio).run(asynchronous())
