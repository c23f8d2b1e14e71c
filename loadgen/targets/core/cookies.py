"""One task's cookies, kept by httpx's rules."""

import httpx

from loadgen.targets.core.requests import Request, Response


class CookieJar:
    def __init__(self) -> None:
        self._cookies = httpx.Cookies()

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
