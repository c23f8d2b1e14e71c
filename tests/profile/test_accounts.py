"""What is wrong with accounts and steps is found when the profile loads."""

import json

import pytest

from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from loadgen.runs.signoff.plan import Plan
from loadgen.runs.signoff.programme import require_rows

URL = "http://127.0.0.1:1"
USERS = "user,heslo,city\nann,hunter22,Brno\nbob,letmein9,Brno\n"
LOGIN = {"url": URL, "body": {"u": "{{ account.user }}", "h": "{{ account.heslo }}"}}


def read(users=USERS, task=(), orders="owner\nann\n", **more):
    profile = {
        "accounts": {"file": "users.csv", "login": LOGIN},
        "target": {"kind": "http", "url": URL},
        "tasks": [{"name": "t", "turns": [{"say": "From {{ account.city }}"}]} | dict(task)],
        "stages": [{"name": "s", "users": 1, "tasks": 1}],
    } | more
    files = {"users.csv": users, "orders.csv": orders}
    return load(Source("p.yaml", json.dumps(profile, indent=1), ".", files), {})


OWNED = {"data": "orders.csv", "account": "{{ owner }}"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"users": "user,heslo,city\n"}, "users.csv: has no rows"),
        ({"users": USERS + "ann,x,y\n"}, "users.csv:4: has the same first column as line 2"),
        ({"users": USERS + "cy,,Brno\n"}, 'users.csv:4: has no "heslo"'),
        ({"users": "ann,hunter22\nbob,letmein9\n"}, 'has no column "user"'),
        ({"task": OWNED, "orders": "owner\nann\ncy\n"}, 'orders.csv:3: unknown account "cy"'),
        ({"task": {"account": "{{ o }}", "vars": {"o": {"choice": ["ann", "cy"]}}}}, '"cy"'),
        ({"task": {"vars": {"account": 1}}}, 'loadgen sets "account"'),
        ({"task": {"cleanup": [{"url": URL + "/{{ made }}"}]}}, 'unknown variable "made"'),
        ({"task": {"verify": [{"python": "nowhere.py:f"}]}}, "cannot load nowhere.py:f"),
        ({"task": {"setup": [{"python": "a.py:f", "url": URL}]}}, 'unknown key "url"'),
    ],
)
def test_mistakes_are_named_with_their_place_and_without_a_password(given, words):
    with pytest.raises(BadInput, match=r"^p\.yaml:\d+") as refused:
        read(**given)
    assert words in str(refused.value)
    assert "hunter22" not in str(refused.value)


def test_a_column_is_secret_by_its_use_and_a_typed_credential_is_not_stored():
    step = {"url": URL, "headers": {"X-Api-Key": "typed-in"}, "save": {"token": "access_token"}}
    loaded = read(task={"setup": [step]})
    assert list(loaded.accounts.secrets()) == ["hunter22", "letmein9"]
    stored = json.dumps(loaded.stored())
    assert "typed-in" not in stored and "access_token" in stored


def test_a_signoff_that_would_run_out_of_rows_is_refused():
    def require(rows):
        orders = "\n".join(["id", *map(str, range(rows))])
        task = {"data": {"file": "orders.csv", "order": "once"}}
        loaded = read(task=task, orders=orders, signoff={"rate": 2, "stage": "10s"})
        require_rows(loaded, Plan(loaded.profile, loaded.profile.signoff))

    with pytest.raises(BadInput, match=r"orders\.csv has 60, which `order: once` never repeats"):
        require(60)
    require(2000)
