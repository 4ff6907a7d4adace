"""The codec against the vectors of docs/reference/client-protocol.md."""

import dataclasses
import re

from harness import DOCS

import ringway
from ringway import _core, _errors, _frames

PAGE = (DOCS / "reference/client-protocol.md").read_text()
ROWS = re.findall(r"^\| `([A-Z_]+)` \|.*\| `(1[89]00 [0-9a-f ]+)` \|$", PAGE, re.MULTILINE)
VECTORS = [(name, bytes.fromhex(digits)) for name, digits in ROWS]


def frame(datagram):
    return datagram[2], datagram[3], datagram[6:]


def test_every_command_is_written_as_documented():
    call = _frames.Delivery(0, 0x100, 5, 0x4000, ringway.Message(b"k1", b"hi", 9, True))
    assert {
        ("DETACH", _frames.DETACH),
        ("ANSWER", _frames.answer(0x100, b"hi")),
        ("ANSWER", _frames.answer(0x100, None)),
        ("ATTACH", _frames.attach(100_000, 0x2000)),
        ("HEARTBEAT", _frames.heartbeat(100_000, 0x2000, True)),
        ("HAND_BACK", _frames.hand_back(call)),
    } <= {(name, frame(data)) for name, data in VECTORS}


def test_every_notice_is_read_as_documented():
    read = {name: _frames.Reader().read(0, *frame(data)) for name, data in VECTORS}
    assert isinstance(read["REFUSED"].error, ringway.HandlerTaken)
    for name, is_request in [("TIMED_SEND", False), ("TIMED_REQUEST", True)]:
        message = dataclasses.astuple(ringway.Message(b"k1", b"hi", 9, is_request))
        assert dataclasses.astuple(read[name]) == (0, 0x100, 5, 0x4000, message)
    assert read["PERMIT"] == _frames.Permit(0, 5, 0x3000)
    assert read["RANGES"] == _frames.Ranges(0, 0xAA, 3, {ringway.Range(1 << 158, 1 << 159): 9})
    assert _frames.Reader().read(0, 0xFF, 0, b"of a later release") is None


def test_every_failure_code_has_its_error():
    codes = re.findall(r"^\| (\d+) \| `(\w+)` \|", PAGE, re.MULTILINE)
    assert codes
    # The client acts on `moved` by itself.
    for code, name in (row for row in codes if row[1] != "moved"):
        error = _errors.from_code(int(code))
        assert type(error) is getattr(ringway, name.title().replace("_", ""))
        assert error.may_have_been_handled == (int(code) >= 128)
    assert _errors.from_code(200).may_have_been_handled


def test_a_key_has_the_documented_id_and_shard():
    key, digits, shard, shards = re.search(
        r"The key `(\w+)` has the ID `(\w+)`, and belongs to shard (\d+) of (\d+)", PAGE
    ).groups()
    assert ringway.key_id(key) == int(digits, 16)
    assert _core.spread(key.encode()) * int(shards) >> 32 == int(shard)
