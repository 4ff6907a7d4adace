"""Key files, client keys and ciphers."""

import subprocess

import pytest

import ringway

A = "ab" * 32


@pytest.mark.parametrize(
    "form", ["\ufeff{upper}\r\n{A}\r\n", "# clé\n\n  {key} # new\n\t{A}#old\n\n"]
)
def test_a_key_file_as_people_type_it(echo, tmp_path, form):
    key = echo.cluster.key_file.read_text().strip()
    (tmp_path / "key").write_bytes(form.format(key=key, upper=key.upper(), A=A).encode())
    with ringway.Client(echo.client, key_file=tmp_path / "key") as client:
        assert client.request("key", "hello").payload == b"hello"


@pytest.mark.parametrize("cipher", ["aegis", "aes-gcm"])
def test_a_client_key_may_ask_but_not_broadcast(echo, tmp_path, cipher):
    keygen = [echo.cluster.binary, "keygen", "--client", "--key-file", echo.cluster.key_file]
    (tmp_path / "key").write_bytes(subprocess.check_output(keygen))
    with ringway.Client(echo.client, key_file=tmp_path / "key", cipher=cipher) as client:
        assert client.request("key", "hello").payload == b"hello"
        with pytest.raises(ringway.Forbidden):
            client.broadcast("key")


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
