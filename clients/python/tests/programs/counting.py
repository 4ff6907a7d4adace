"""Counts each key's requests, in the way named first. It sets no signal handler.

A reply is the count, `!` if state was lost before it began, and this process's ID.
"""

import asyncio
import os
import sys

import ringway

kind, address, *url = sys.argv[1:]
counts = ringway.State(str, int)


def reply(count, message):
    return f"{count}{'!' * message.is_state_lost} {os.getpid()}"


def handle(message):
    counts[message.key] = counts.get(message.key, 0) + 1
    return reply(counts[message.key], message)


async def handle_async(message):
    count = counts.get(message.key, 0) + 1
    await asyncio.sleep(0)
    counts[message.key] = count
    return reply(count, message)


class Counter(ringway.Entity):
    count = 0

    async def handle(self, message):
        count = self.count + 1
        await asyncio.sleep(0)
        self.count = count
        return reply(count, message)

    def save(self):
        return str(self.count)

    def restore(self, state):
        self.count = int(state)


try:
    if kind == "blocking":
        ringway.Server(handle, address, state=counts).run()
    elif kind == "async":
        asyncio.run(ringway.AsyncServer(handle_async, address, state=counts).run())
    else:
        store = ringway.PostgresStore(*url) if url else None
        asyncio.run(ringway.EntityServer(Counter, address, store=store).run())
except (ringway.HandlerTaken, KeyboardInterrupt):
    pass
