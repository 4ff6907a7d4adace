"""Which node to talk to, and with which keys."""

import os
import re
import socket
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ._key_file import read_keys

DEFAULT_ADDRESS = "127.0.0.1:7410"
_DEFAULT_PORT = 7410

KeyFile = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Target:
    """A node to connect to, with the settings checked."""

    address: str
    host: str
    port: int
    key_file: KeyFile
    cluster_id: str | None

    @staticmethod
    def parse(address: str, key_file: KeyFile, cluster_id: str | None) -> "Target":
        address = address.strip()
        try:
            parts = urlsplit(f"//{address}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not host or parts.netloc != address:
            raise ValueError(f"an address is HOST[:PORT] or [IPv6][:PORT], not {address!r}")
        if cluster_id is not None:
            cluster_id = cluster_id.strip().lower()
            if not re.fullmatch("[0-9a-f]{16}", cluster_id):
                raise ValueError(f"a cluster ID is 16 hex digits, not {cluster_id!r}")
        return Target(address, host, port or _DEFAULT_PORT, key_file, cluster_id)

    def resolve(self) -> "Endpoint":
        """Reads the key file and looks the name up, which may block."""
        keys = None if self.key_file is None else read_keys(self.key_file)
        found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_DGRAM)
        # A node listens on IPv4 by default, and `localhost` often resolves to IPv6 first.
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return Endpoint(self, family, address, keys)


@dataclass(frozen=True)
class Endpoint:
    """All that a connection needs. A forked worker may have lost the right to read the key file."""

    target: Target
    family: int
    address: tuple[Any, ...]
    keys: list[bytes] | None = field(repr=False)
