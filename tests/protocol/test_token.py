import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from peermv import InputError
from peermv.protocol.addresses import split_address
from peermv.protocol.token import Token, find_token


def test_any_single_typing_error_shows():
    token = Token(bytes(range(32)))
    text = token.reveal()
    assert Token.parse(f" {text.upper()}\r\n") == token
    for at in range(len(text)):
        swapped = text[:at] + text[at + 1 : at + 2] + text[at] + text[at + 2 :]
        for typed in {text[:at] + "q" + text[at + 1 :], text[:at] + text[at + 1 :], swapped} - {text}:
            with pytest.raises(InputError, match="mistyped"):
                Token.parse(typed)


@pytest.mark.parametrize("text", ["", "password", "pmv1-", "é" * 61, "ab" * 32])
def test_no_other_form_is_accepted(text):
    with pytest.raises(InputError):
        Token.parse(text)


def test_a_token_shows_in_no_repr():
    assert repr(Token.generate()) == "Token()"


def test_peers_that_start_together_agree_on_one_private_token(tmp_path):
    path = tmp_path / "config" / "token"
    with ThreadPoolExecutor(8) as pool:
        tokens = set(pool.map(lambda _: find_token(path, create=True), range(8)))
    assert len(tokens) == 1
    assert (list(path.parent.iterdir()), stat.S_IMODE(path.stat().st_mode)) == ([path], 0o600)


def test_joining_never_creates_a_token(tmp_path):
    with pytest.raises(InputError, match="peermv token --set"):
        find_token(tmp_path / "token")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("a.b:1", ("a.b", 1)),
        ("node", ("node", 7700)),
        (":9", ("*", 9)),
        ("[::1]:5", ("::1", 5)),
        ("[::1]", ("::1", 7700)),
    ],
)
def test_addresses(text, parts):
    assert split_address(text) == parts


@pytest.mark.parametrize("text", ["", "7700", "a:b", "a:70000", "::1", "a b:1", "http://a:1", "a:-1"])
def test_what_is_not_an_address(text):
    with pytest.raises(InputError, match="host:port"):
        split_address(text)
