"""Secrets are masked in every spelling, whether the profile gave them or the run learned them."""

import base64
import html
import json
from itertools import product
from urllib.parse import quote, quote_plus

import pytest

from loadgen.profile import secrets as module
from loadgen.profile.secrets import HIDDEN, Secrets
from loadgen.workload.marks import Marks

AWKWARD = ['pa"ss/w0rd', 'a\\b\\\\"c d1', "žluť 🔑 <k&'>", "100%25+tab\there", "p-1", '"quoted"']
ENCODINGS = {
    "json": json.dumps,
    "php": lambda text: json.dumps(text).replace("/", "\\/"),
    "go": lambda text: json.dumps(text, ensure_ascii=False).replace("<", "\\u003c"),
    "repr": repr,
}
OUTER = [str, quote, quote_plus, html.escape]


def given(secret):
    return Secrets({secret: HIDDEN})


def learned(*values):
    secrets = Secrets({})
    secrets.add(*values)
    return secrets


@pytest.mark.parametrize("make", [given, learned])
@pytest.mark.parametrize("secret", AWKWARD)
def test_a_secret_is_masked_however_often_it_was_encoded(make, secret):
    secrets = make(secret)
    for depth in range(4):
        for names in product(ENCODINGS, repeat=depth):
            for outer in OUTER if depth < 2 else [str]:
                text = f"before {secret} after"
                for name in names:
                    text = ENCODINGS[name](text)
                masked = secrets.mask(outer(text))
                middle = masked.partition("before")[2].rpartition("after")[0]
                assert middle.replace("%20", " ").strip(" +") == HIDDEN, (names, outer, masked)


def test_a_token_is_masked_in_base64_and_when_cut_short():
    token = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
    secrets = learned(token)
    assert secrets.mask(f"<{base64.b64encode(token.encode()).decode()}>") == f"<{HIDDEN}>"
    assert secrets.mask(f"bad token {token[:30]} here") == f"bad token {HIDDEN} here"


def test_ordinary_words_and_the_names_that_join_records_are_left_alone():
    secrets = learned("order", "password", "a", "pw-1")
    text = "a reorder of orders, passwords and pw-10"
    assert secrets.mask(text) == text
    assert secrets.mask("it is password.") == f"it is {HIDDEN}."
    args, marks = {"order": 1, "password": 2}, Marks("key")
    assert marks.digest_args(args, secrets) == marks.digest_args(args, Secrets({}))


def test_of_thousands_of_secrets_only_those_that_a_text_may_hold_are_tried():
    passwords = [f"hunter2-{n:05}" for n in range(3000)]
    tokens = [f"eyJhbGciOiJIUzI1NiJ9.{n:020}" for n in range(3000)]
    secrets = learned(*passwords, *tokens)
    before = sum(module._compiled.cache_info()[:2])
    assert secrets.mask(f"{passwords[1234]} has {tokens[77]}") == f"{HIDDEN} has {HIDDEN}"
    assert sum(module._compiled.cache_info()[:2]) - before < 10


def test_a_near_miss_full_of_backslashes_does_not_take_for_ever():
    text = ("\\" * 8 + '"a') * 40
    assert given('\\"a' * 40 + "end").mask(text) == text
