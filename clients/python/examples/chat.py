"""Chat rooms that keep their lines and members through every deploy and every move.

Run one beside each node: python chat.py [ADDRESS]
An empty request joins a room, and returns its last 50 lines. Any other is pushed to its members.
"""

import asyncio
import json
import sys

import ringway


class Room(ringway.Entity):
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.members: set[bytes] = set()

    async def handle(self, message: ringway.Message) -> str | None:
        if message.is_state_lost:
            self.lines.append("(earlier lines may be lost)")
        if not message.payload:
            self.members.update(filter(None, [message.caller]))
            return "\n".join(self.lines)
        self.lines = [*self.lines[-49:], message.payload.decode(errors="replace")]
        self.members -= await self.push(self.members, message.payload)
        return None

    def save(self) -> str:
        return json.dumps([self.lines, [member.hex() for member in self.members]])

    def restore(self, state: bytes) -> None:
        self.lines, members = json.loads(state)
        self.members = set(map(bytes.fromhex, members))


asyncio.run(ringway.EntityServer({"room": Room}, *sys.argv[1:2]).run())
