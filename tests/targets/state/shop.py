"""A shop with logins, a database, and an agent that refunds orders. It keeps its own ledger."""

import asyncio
import json
import secrets
import sqlite3
from collections import Counter
from contextlib import closing

from aiohttp import web


def password_of(user):
    return f'p"w/{user[::-1]}&Zx9'


class Shop:
    """Each user has one session: a login ends the one before, as many servers have it."""

    def __init__(self, folder, users=2, cookies=False):
        self.path = folder / "shop.db"
        self.users = [f"user{number}" for number in range(users)]
        self.cookies = cookies
        self.sessions = {}  # token to user
        self.tokens = []
        self.bearer = ""  # of the last request
        self.logins = Counter()
        self.conversations = {}  # id to user
        self.opened = 0
        self.refunds = []  # (who asked, the order's owner, the order)
        self.heard = []
        self.lies, self.hangs = set(), set()  # orders
        self.broken = {}  # "METHOD first-part-of-path" to its status
        self.slow = {}  # likewise, to seconds
        self.requests = Counter()
        self.on_message = None
        self.sql("create table orders (id text primary key, owner text, status text)")
        self.sql("insert into orders values ('old', 'user0', 'paid')")
        rows = (
            f'{user},"{password_of(user).replace(chr(34), 2 * chr(34))}"' for user in self.users
        )
        (folder / "accounts.csv").write_text("\n".join(["username,password", *rows]))

    def sql(self, statement, *args):
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            database.execute("pragma synchronous = off")
            return database.execute(statement, args).fetchall()

    @property
    def is_as_before(self):
        return (
            self.sql("select * from orders") == [("old", "user0", "paid")]
            and not self.conversations
        )

    async def handle(self, request):
        first, *rest = request.path.strip("/").split("/")
        route = f"{request.method} {'messages' if rest[1:] else first}"
        self.requests[route] += 1
        body = await request.json() if request.can_read_body else {}
        await asyncio.sleep(self.slow.get(route, 0))
        if status := self.broken.get(route):
            return web.json_response({"error": "broken", "got": json.dumps(body)}, status=status)
        if route == "POST login":
            return self._login(body)
        self.bearer = request.headers.get("authorization", "")[7:]
        token = request.cookies.get("sid") or self.bearer
        if (user := self.sessions.get(token)) is None:
            return web.json_response({"error": f"{token} has expired"}, status=401)
        if route == "POST messages":
            return await self._talk(user, token, body["message"].split()[-1])
        if route == "POST conversations":
            self.opened += 1
            self.conversations[f"c{self.opened}"] = user
            return web.json_response({"id": f"c{self.opened}"})
        if route == "DELETE conversations":
            del self.conversations[rest[0]]
            return web.json_response({})
        if route == "POST orders":
            self.sql("insert into orders values (?, ?, 'paid')", body["id"], user)
            return web.json_response({"id": body["id"]})
        found = self.sql("select status from orders where id = ? and owner = ?", rest[0], user)
        if found and request.method == "DELETE":
            self.sql("delete from orders where id = ?", rest[0])
        return web.json_response({"status": found and found[0][0]}, status=200 if found else 404)

    def _login(self, body):
        user = body["username"]
        if user not in self.users or body["password"] != password_of(user):
            return web.json_response({"error": f"wrong password {body['password']}"}, status=401)
        self.logins[user] += 1
        self.tokens.append(token := secrets.token_urlsafe(12))
        self.sessions = {t: u for t, u in self.sessions.items() if u != user} | {token: user}
        if not self.cookies:
            return web.json_response({"access_token": token})
        response = web.Response(status=303, headers={"location": "/"})
        response.set_cookie("sid", token)
        return response

    async def _talk(self, user, token, order):
        self.heard.append(order)
        if self.on_message:
            await self.on_message(user, token)
        if order in self.hangs:
            await asyncio.sleep(600)
        if order not in self.lies:
            owners = self.sql("select owner from orders where id = ?", order)
            self.refunds.append((user, owners[0][0] if owners else None, order))
            self.sql("update orders set status = 'refunded' where id = ?", order)
        # As a careless agent would, it gives away all that it knows.
        known = json.dumps(json.dumps({"a": token, "b": password_of(user)}))
        return web.json_response({"reply": f"Refunded. {known}"})


SIGNED = {"Authorization": "Bearer {{ account.token }}"}


def accounts_of(shop, url):
    body = {"username": "{{ account.username }}", "password": "{{ account.password }}"}
    save = {} if shop.cookies else {"token": "access_token"}
    file = str(shop.path.with_name("accounts.csv"))
    return {"file": file, "login": {"url": f"{url}/login", "body": body, "save": save}}


def target_of(shop, url):
    return {
        "kind": "http",
        "open": [{"url": f"{url}/conversations", "save": {"id": "id"}}],
        "url": url + "/conversations/{{ id }}/messages",
        "headers": {} if shop.cookies else SIGNED,
        "answer": "reply",
        "close": [{"method": "DELETE", "url": url + "/conversations/{{ id }}"}],
    }


def refund_task(shop, url, **more):
    """A task that needs a variable `order`."""
    signed = {"headers": {} if shop.cookies else SIGNED}
    order = signed | {"url": url + "/orders/{{ made }}"}
    refunded = [{"jmespath": "status", "equals": "refunded"}]
    return {
        "name": "refund",
        "setup": [
            signed | {"url": f"{url}/orders", "body": {"id": "{{ order }}"}, "save": {"made": "id"}}
        ],
        "turns": [{"say": "Refund {{ made }}", "expect": [{"contains": "Refunded"}]}],
        "verify": [order | {"method": "GET", "expect": refunded}],
        "cleanup": [order | {"method": "DELETE"}],
    } | more
