"""Reads the `accounts` file, checks what the templates ask of it, and tells what is secret."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from loadgen.errors import BadInput
from loadgen.profile.files.datasets import Dataset
from loadgen.profile.files.row_checks import NOT_IN_A_HEADER
from loadgen.profile.files.tables import Row, Table, read_table, with_pauses
from loadgen.profile.files.text import Warn
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.state import ACCOUNT, FunctionStep
from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import Draw
from loadgen.profile.models.values import Path, as_text, nearest
from loadgen.profile.references import Mistakes, TemplateUse, login_uses, uses
from loadgen.profile.secrets import looks_like_a_token, names_a_secret, secrets_among
from loadgen.profile.templates import render, variables_in

_FIELD = re.compile(r"""(?<![\w.])account(?:\.(\w+)\b(?!\()|\[\s*["'](.+?)["']\s*\])""")
_OPTIONAL = re.compile(r"\|\s*(default|d)\b|\bis\s+(not\s+)?(un)?defined\b")
_NAMES_A_USER = re.compile(r"user|name|mail|login|tenant|org|role|scope|id$", re.IGNORECASE)


class Login(msgspec.Struct, frozen=True):
    """What came of logging one account in. One worker does that, and all the others are told."""

    account: int  # its place in the file
    number: int  # counts that account's logins from 1
    saved: dict[str, Any] = {}
    url: str = ""  # which the cookies came from
    cookies: tuple[str, ...] = ()  # each Set-Cookie
    failure: str | None = None


@dataclass(frozen=True)
class AccountFile:
    table: Table
    rows: list[Row]  # with each column also under the name that the templates give it
    places: dict[str, int]  # by the first column
    secret_names: frozenset[str]  # columns and saved values that are secret by their use

    def label(self, place: int) -> str:
        """The account in messages. One that is known only by its key is named by its line."""
        first, where = self.table.columns[0], f"{self.table.name}:{self.table.lines[place]}"
        name = str(as_text(self.rows[place][first]))
        if first in self.secret_names or names_a_secret(first) or looks_like_a_token(name):
            return where
        return f'"{name}" ({where})'

    def secrets(self) -> Iterator[str]:
        for row in with_pauses(self.rows):
            yield from secrets_among(row, self.secret_names)


def read_accounts(profile: Profile, text: str, warn: Warn) -> AccountFile:
    """Raises BadInput, which never quotes a cell."""
    accounts = profile.accounts
    assert accounts
    saved = accounts.login.save if accounts.login else {}
    asked = [(name, use) for name, use in _fields(profile) if name not in saved]
    table = read_table(accounts.file, text, [name for name, _ in asked], accounts, warn)
    if not table.rows:
        raise BadInput(f"{table.name}: has no rows; add one under a header that names the columns")
    rows = [{name: cell for name, cell in row.items() if cell is not None} for row in table.rows]
    secret_names = set(_secret_names(profile, table))
    for name, column in _columns(profile, table, asked).items():
        for row in rows:
            if column in row:
                row[name] = row[column]
        if name in secret_names:
            secret_names.add(column)
    return AccountFile(table, rows, _places(table), frozenset(secret_names))


def _fields(profile: Profile) -> Iterator[tuple[str, TemplateUse]]:
    """Each `account.NAME` in the profile's templates."""
    of_tasks = (use for place in range(len(profile.tasks)) for use in uses(profile, place))
    for use in (*login_uses(profile), *of_tasks):
        if ACCOUNT in use.names & use.known:
            for found in _FIELD.findall(use.text):
                yield "".join(found), use


def _columns(
    profile: Profile, table: Table, asked: list[tuple[str, TemplateUse]]
) -> dict[str, str]:
    """The column that each name means."""
    login = profile.accounts.login if profile.accounts else None
    columns = {}
    for name, use in asked:
        if (column := table.column(name)) is None:
            if isinstance(login, FunctionStep) and not login.save:
                continue  # all that it returns is kept
            # In a file with no header, the columns' names are a user and a password.
            known = [*table.columns, *(login.save if login else ())]
            hint = nearest(name, known)
            if not hint.startswith("did you mean"):
                hint = "name the columns in the first line, or add it to the login's `save`"
            raise BadInput(f'{table.name}: has no column "{name}" for account.{name}; {hint}')
        columns[name] = column
        # A filter may encode the cell, or take the character out.
        is_header = use.path[-2] == "headers" and not re.search(r"[|(]", use.text)
        for place, row in enumerate(table.rows):
            if row.get(column) in (None, "") and not _OPTIONAL.search(use.text):
                raise table.error(place, f'has no "{column}"; fill it in or remove the row')
            if is_header and NOT_IN_A_HEADER.search(str(row.get(column))):
                cause = "holds a line break or a control character, which no header may hold"
                raise table.error(place, f'"{column}" {cause}; remove it')
    return columns


def _places(table: Table) -> dict[str, int]:
    first, places = table.columns[0], dict[str, int]()
    for place, row in enumerate(with_pauses(table.rows)):
        if row.get(first) in (None, ""):
            raise table.error(place, "has nothing in its first column, which names the account")
        earlier = places.setdefault(str(as_text(row[first])).strip(), place)
        if earlier != place:
            raise table.error(
                place,
                f"has the same first column as line {table.lines[earlier]}; that column names "
                "the account, so remove one row or put another column first",
            )
    return places


def _secret_names(profile: Profile, table: Table) -> Iterator[str]:
    """The names that are secret by where they are sent or come from, whatever they are called."""
    login = profile.accounts.login if profile.accounts else None
    saved = login.save if login else {}
    yield from (name for name, source in saved.items() if names_a_secret(source))
    for name, use in _fields(profile):
        key, first = str(use.path[-1]), table.column(name) == table.columns[0]
        sent_as_secret = names_a_secret(key) or re.match("(?i)bearer ", use.text)
        proves_who = use.path[0] == "accounts" or "headers" in use.path
        if sent_as_secret or (proves_who and not first and not _NAMES_A_USER.search(name)):
            yield name


def owner_mistakes(profile: Profile, accounts: AccountFile, data: dict[str, Dataset]) -> Mistakes:
    """The first `account` of each task that is not in the file, as far as that can be known."""
    for place, task in enumerate(profile.tasks):
        path: Path = ("tasks", place, "account")
        for where, values in _possible_values(task, data.get(task.name)):
            try:
                owner = render(task.account or "", values).strip()
            except Exception:  # it needs a value that only the run has, and the run checks it
                break
            if owner not in accounts.places:
                mend = f'it must be a "{accounts.table.columns[0]}" of {accounts.table.name}'
                yield path, f'account: {where}unknown account "{owner}"; {mend}'
                break


def _possible_values(task: Task, data: Dataset | None) -> Iterator[tuple[str, dict[str, Any]]]:
    if task.account is None:
        return
    names = variables_in(task.account)
    drawn = [name for name in names if name in task.vars]
    if drawn:
        variable = task.vars[drawn[0]]
        if isinstance(variable, Draw) and variable.choice:
            yield from (("", {drawn[0]: value}) for value in variable.choice)
    elif data and task.data and names:
        for place, line in enumerate(with_pauses(data.table.lines)):
            yield f"{task.data.file}:{line}: ", data.values(place)
    else:
        yield "", {}
