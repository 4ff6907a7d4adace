"""The codec against the vectors of docs/client-protocol.md."""

import dataclasses
import random
import re

from harness import DOCS

import ringway
from ringway import _errors, _frames

PAGE = (DOCS / "client-protocol.md").read_text()
ROWS = re.findall(r"^\| `([A-Z_]+)` \|.*\| `(1[89]00 [0-9a-f ]+)` \|$", PAGE, re.MULTILINE)
VECTORS = [(name, bytes.fromhex(digits)) for name, digits in ROWS]


def frames(datagram):
    """A datagram's outcomes, each with its ID, and then its notices."""
    notices = _frames.read(datagram, outcomes := {})
    return [*outcomes.items(), *notices]


def test_every_command_is_written_as_documented():
    call = _frames.Delivery(0, 0x100, 5, 0x4000, ringway.Message(b"k1", b"hi", 9, True))
    documented = [(name, data[2:]) for name, data in VECTORS if data[0] == _frames.TO_NODE]
    # This package always gives its clock.
    untimed = [("ATTACH", 8), ("HEARTBEAT", 8)]
    assert [(name, frame) for name, frame in documented if (name, len(frame)) not in untimed] == [
        ("SEND", _frames.send(b"k1", b"hi")),
        ("REQUEST", _frames.request(7, b"k1", b"hi", False)),
        ("NAMED_REQUEST", _frames.request(7, b"k1", b"hi", True)),
        ("HELLO", _frames.hello()),
        ("PIN", _frames.pin(0x1122334455667788)),
        ("DETACH", _frames.detach()),
        ("ANSWER", _frames.answer(0x100, b"hi")),
        ("ANSWER", _frames.answer(0x100, None)),
        ("ATTACH", _frames.attach(100_000, 0x2000)),
        ("HEARTBEAT", _frames.heartbeat(100_000, 0x2000, True)),
        ("HAND_BACK", _frames.hand_back(call)),
        ("WITHIN", _frames.within(500)),
    ]


def test_every_notice_is_read_as_documented():
    read = {name: notice for name, data in VECTORS for notice in frames(data)}
    request_id, error = read.pop("FAILED")
    assert (request_id, type(error)) == (7, ringway.Busy)
    assert isinstance(read.pop("REFUSED").error, ringway.HandlerTaken)
    for name, is_request in [("TIMED_SEND", False), ("TIMED_REQUEST", True)]:
        message = (b"k1", b"hi", 9, is_request)
        assert dataclasses.astuple(read.pop(name)) == (0, 0x100, 5, 0x4000, message)
    assert read == {
        "REPLY": (7, ringway.Reply(b"hi", 9, 1, None)),
        "NAMED_REPLY": (7, ringway.Reply(b"hi", 9, 1, "n1")),
        "INFO": ringway.Info("n1", "1122334455667788", 2, 0xAA, 255, 16_384, 1200),
        "PERMIT": _frames.Permit(0, 5, 0x3000),
        "RANGES": _frames.Ranges(0, 0xAA, 3, {ringway.Range(1 << 158, 1 << 159): 9}),
    }


def test_unknown_frames_and_padding_are_skipped():
    reply, info = dict(VECTORS)["REPLY"], dict(VECTORS)["INFO"]
    datagram = reply[:2] + bytes.fromhex("ff000100 55") + reply[2:] + bytes(8) + info[2:]
    assert frames(datagram) == frames(reply) != []


def test_a_damaged_datagram_raises_nothing():
    rng = random.Random(1)
    samples = [data for _, data in VECTORS if data[0] == _frames.FROM_NODE]
    read = 0
    for _ in range(20_000):
        datagram = bytearray(rng.choice(samples))
        datagram[rng.randrange(len(datagram))] = rng.choice([rng.randrange(256), rng.randrange(20)])
        read += len(frames(bytes(datagram[: rng.randrange(100)])))
    assert 0 < read < 20_000


def test_every_failure_code_has_its_error():
    codes = re.findall(r"^\| (\d+) \| `(\w+)` \|", PAGE, re.MULTILINE)
    assert len(codes) == len(_errors._BY_CODE)
    for code, name in codes:
        error = _errors.from_code(int(code))
        assert type(error) is getattr(ringway, name.title().replace("_", ""))
        assert error.may_have_been_handled == (int(code) >= 128)
    assert _errors.from_code(200).may_have_been_handled


def test_a_key_has_the_documented_id_and_shard():
    key, digits, shard, shards = re.search(
        r"The key `(\w+)` has the ID `(\w+)`, and belongs to shard (\d+) of (\d+)", PAGE
    ).groups()
    assert ringway.key_id(key) == int(digits, 16)
    assert _frames.shard_of(key.encode(), int(shards)) == int(shard)
