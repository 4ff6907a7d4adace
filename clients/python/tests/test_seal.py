"""The seal against the vectors that the Rust code is held to, and the key file."""

import random

import pytest
from harness import DOCS

import ringway
from ringway._key_file import read_keys
from ringway._seal import Seal, _Window

BLOCK = (DOCS / "wire-format.md").read_text().split("```vectors\n")[1].split("```")[0]
VECTORS = {line.split()[0]: bytes.fromhex(line.split(" ", 1)[1]) for line in BLOCK.splitlines()}


def client(session=0x1122334455667788):
    return Seal([bytes(range(32))], session.to_bytes(8, "little"))


def test_the_documented_exchange():
    seal = client()
    assert seal.hello() == VECTORS["client-hello"]
    assert seal.open(VECTORS["client-welcome"]) == b""
    assert seal.seal(1, b"ping") == VECTORS["client-to-node"]
    assert seal.open(VECTORS["node-to-client"]) == b"pong"
    assert seal.open(VECTORS["node-to-client"]) == b""


def test_a_replayed_welcome_resets_no_counter():
    seal = client()
    seal.open(VECTORS["client-welcome"])
    first = seal.seal(1, b"ping")
    seal.open(VECTORS["client-welcome"])
    assert seal.seal(1, b"ping")[15:22] != first[15:22]


def test_no_changed_or_shortened_datagram_passes():
    def damaged(good):
        yield from (good[:size] for size in range(len(good)))
        for bit in range(len(good) * 8):
            yield (int.from_bytes(good) ^ 1 << bit).to_bytes(len(good))

    seal = client()
    for datagram in damaged(VECTORS["client-welcome"]):
        seal.open(datagram)
    assert seal.needs_hello
    seal.open(VECTORS["client-welcome"])
    assert not any(map(seal.open, damaged(VECTORS["node-to-client"])))
    assert seal.open(VECTORS["node-to-client"]) == b"pong"


def test_a_notice_counts_only_for_its_own_session():
    ours, other = client(), client(session=1)
    ours.open(VECTORS["wrong-key"])
    other.open(VECTORS["wrong-key"])
    assert isinstance(ours.refusal, ringway.Refused)
    assert other.refusal is None


def test_the_window_agrees_with_a_set_of_every_counter():
    rng, window, seen, highest = random.Random(1), _Window(), {0}, 0
    for _ in range(20_000):
        reach = 1 << rng.randrange(14)
        counter = max(0, highest + rng.randint(-reach // 2, reach // 4))
        expected = counter not in seen and counter + 2048 > highest
        assert window.admit(counter) == expected
        seen.add(counter)
        highest = max(highest, counter)


A, B = "ab" * 32, "cd" * 32


@pytest.mark.parametrize(
    "text",
    [f"{A}\n{B}", f"\ufeff{A.upper()}\r\n{B}\r\n", f"# clé\n\n  {A} # new\n\t{B}#old\n\n"],
)
def test_a_key_file_as_people_type_it(tmp_path, text):
    (tmp_path / "key").write_bytes(text.encode())
    assert read_keys(tmp_path / "key") == [bytes.fromhex(A), bytes.fromhex(B)]


@pytest.mark.parametrize(
    ("text", "message"),
    [("# none", "no key"), (f"{A}\n\n{A[1:]}", "line 3"), ("\n" * 70_000, "not a key file")],
    ids=["empty", "short", "huge"],
)
def test_a_bad_key_file_is_named_and_not_repeated(tmp_path, text, message):
    (tmp_path / "key").write_text(text)
    with pytest.raises(ringway.KeyFileError, match=message) as error:
        ringway.Client("127.0.0.1:9", key_file=tmp_path / "key")
    assert "abab" not in str(error.value)


def test_a_key_given_as_the_path_is_not_repeated():
    with pytest.raises(ringway.KeyFileError) as error:
        ringway.Client("127.0.0.1:9", key_file=A)
    assert "abab" not in str(error.value)
