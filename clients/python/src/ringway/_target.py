"""Which nodes to talk to, and with which keys."""

import os
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self
from urllib.parse import urlsplit

from . import _core
from ._errors import KeyFileError

DEFAULT_ADDRESS = "127.0.0.1:7410"
DEFAULT_TIMEOUT_SECONDS = 5.0
_DEFAULT_PORT = 7410

Addresses = str | Iterable[str]
KeyFile = str | os.PathLike[str] | None
Cipher = Literal["aegis", "aes-gcm"]


def _split(address: str) -> tuple[str, int]:
    address = address.strip()
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or port == 0 or parts.netloc != address:
        raise ValueError(f"an address is HOST[:PORT] or [IPv6][:PORT], not {address!r}")
    return host, port or _DEFAULT_PORT


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _read_keys(path: str | os.PathLike[str]) -> _core.Keys:
    """No error repeats any of the file."""
    if re.search("[0-9a-fA-F]{64}", os.fspath(path)) and not os.path.exists(path):
        raise KeyFileError("`key_file` seems to be a key; put it in a file, and give the path")
    with open(path, "rb") as file:
        content = file.read(_core.KEY_FILE_BYTES_MAX + 1)
    try:
        return _core.Keys(content)
    except ValueError as error:
        raise KeyFileError(f"{path}: {error}") from None


@dataclass(frozen=True)
class Target:
    """The settings of a connection, checked."""

    addresses: list[str]
    key_file: KeyFile
    cluster_id: str | None
    cipher: Cipher
    through_home: bool
    keys: _core.Keys | None = None

    @staticmethod
    def parse(
        address: Addresses,
        key_file: KeyFile,
        cluster_id: str | None,
        cipher: Cipher,
        through_home: bool,
    ) -> "Target":
        texts = address.split(",") if isinstance(address, str) else list(address) or [""]
        addresses = [_join(*_split(text)) for text in texts]
        if cluster_id is not None:
            cluster_id = cluster_id.strip().lower()
            if not re.fullmatch("[0-9a-f]{16}", cluster_id):
                raise ValueError(f"a cluster ID is 16 hex digits, not {cluster_id!r}")
        if cipher not in ("aegis", "aes-gcm"):
            raise ValueError(f"a cipher is 'aegis' or 'aes-gcm', not {cipher!r}")
        return Target(addresses, key_file, cluster_id, cipher, through_home)

    @staticmethod
    def parse_one(
        address: str, key_file: KeyFile, cluster_id: str | None, cipher: Cipher
    ) -> "Target":
        """For a server, which would displace another node's if it went on to a second address."""
        target = Target.parse(address, key_file, cluster_id, cipher, through_home=True)
        if len(target.addresses) > 1:
            raise ValueError("a server handles one node's messages, so it takes one address")
        return target

    def with_keys(self) -> Self:
        """Reads the key file, once: a forked worker may have lost the right to."""
        if self.keys or self.key_file is None:
            return self
        return replace(self, keys=_read_keys(self.key_file))

    def resolved(self) -> Self:
        """Keeps to one of the first name's addresses, for good."""
        found = socket.getaddrinfo(*_split(self.addresses[0]), type=socket.SOCK_DGRAM)
        # A node listens on IPv4 by default, and `localhost` often resolves to IPv6 first.
        *_, (host, port, *scope) = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        zone = f"%{scope[1]}" if scope and scope[1] else ""
        return replace(self, addresses=[_join(f"{host}{zone}", int(port))])
