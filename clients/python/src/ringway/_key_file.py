"""Reads the file of cluster keys."""

import os
import re

from ._errors import KeyFileError

_FILE_BYTES_MAX = 64 * 1024
_KEY = re.compile("[0-9a-fA-F]{64}")


def read_keys(path: str | os.PathLike[str]) -> list[bytes]:
    """The keys, as a node reads them. No error repeats any of the file."""
    if _KEY.search(os.fspath(path)) and not os.path.exists(path):
        raise KeyFileError("`key_file` seems to be a key; put it in a file, and give the path")
    with open(path, "rb") as file:
        content = file.read(_FILE_BYTES_MAX + 1)
    if len(content) > _FILE_BYTES_MAX:
        raise KeyFileError(f"{path} is over {_FILE_BYTES_MAX} bytes, so it is not a key file")
    keys = []
    for number, line in enumerate(content.splitlines(), 1):
        digits = line.decode(errors="replace").partition("#")[0].replace("\ufeff", " ").strip()
        if _KEY.fullmatch(digits):
            keys.append(bytes.fromhex(digits))
        elif digits:
            raise KeyFileError(
                f"{path}, line {number}: a key is 64 hex digits, as `ringway keygen` prints"
            )
    if not keys:
        raise KeyFileError(f"{path} holds no key; make one with `ringway keygen`")
    return keys
