"""One task's cookies, kept by httpx's rules."""

import httpx

from loadgen.targets.core.requests import Request, Response, address_of


def name_and_value(set_cookie: str) -> tuple[str, str]:
    name, _, value = set_cookie.partition(";")[0].partition("=")
    return name.strip(), value.strip().strip('"')


class CookieJar:
    def __init__(self, url: str = "", set_cookies: tuple[str, ...] = ()) -> None:
        """It starts with any cookies that a reply from `url` has set."""
        self._cookies = httpx.Cookies()
        if set_cookies:
            self.take_from(Request("GET", address_of(url)), Response(200, {}, set_cookies))

    def take_from(self, request: Request, response: Response) -> None:
        headers = httpx.Headers([("set-cookie", each) for each in response.cookies], "utf-8")
        asked = httpx.Request(request.method, request.address.url)
        self._cookies.extract_cookies(
            httpx.Response(response.status, headers=headers, request=asked)
        )

    def add_to(self, request: Request) -> None:
        """They follow any that the profile gives."""
        bare = httpx.Request(request.method, request.address.url)
        self._cookies.set_cookie_header(bare)
        if kept := bare.headers.get("cookie"):
            given = request.headers.get("cookie")
            request.headers["cookie"] = f"{given}; {kept}" if given else kept
