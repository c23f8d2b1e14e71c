import subprocess

import pytest

from loadgen.discovery.curl import read_curl
from loadgen.discovery.shell import words_of
from loadgen.errors import BadInput

URL = "http://127.0.0.1:1/chat"


@pytest.mark.parametrize(
    "text",
    [
        "a 'b c' \\\n  -H 'x: \"y\"'",
        r"""a $'it\'s \u00e9\n\x41\\ \041 \q' b""",
        r"""a "{\"m\": \"5\$ \n \\\"\"}" '' x\ y""",
        """'it'\\''s' "a"'b'c 5$ '$HOME $(id) `id`'""",
    ],
)
def test_words_are_those_that_bash_makes(text):
    printed = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {text}"], capture_output=True, env={"LC_ALL": "C.UTF-8"}
    )
    assert words_of(text) == printed.stdout.decode().split("\0")[:-1]


def test_a_browsers_command():
    example = read_curl(
        f"curl '{URL}?a=1' \\\r\n -H 'Accept: */*' -b 'sid=1; b=2' \\\n"
        """ --data-raw $'{"message":"it\\'s \\u00e9"}' --compressed | jq ."""
    )
    assert (example.method, example.url) == ("POST", f"{URL}?a=1")
    assert example.headers == {"accept": "*/*", "cookie": "sid=1; b=2"}
    assert example.body == {"message": "it's é"}


MULTIPART = (
    "-H 'content-type: multipart/form-data; boundary=X' --data-raw "
    r"""$'--X\r\nContent-Disposition: form-data; name="q"\r\n\r\na&b c\r\n--X--\r\n'"""
)


@pytest.mark.parametrize(
    "options", ["-d q=a%26b+c", "--data-urlencode 'q=a&b c'", "-F 'q=\"a&b c\"'", MULTIPART]
)
def test_each_spelling_of_a_form(options):
    assert read_curl(f"curl -sSXPUT {URL} {options}").form == {"q": "a&b c"}


def test_files_and_queries(tmp_path):
    (path := tmp_path / "body.json").write_text('{"q": 1}\n')
    assert read_curl(f"curl --url {URL} --json @{path}").body == {"q": 1}
    assert read_curl(f"curl {URL} -F 'doc=@{path};type=a/b'").files == {"doc": str(path)}
    example = read_curl(f"curl -G {URL} --data-urlencode 'q=a b' -d n=1")
    assert (example.method, example.url) == ("GET", f"{URL}?q=a%20b&n=1")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"wget {URL}", "must start with curl"),
        (f"curl {URL} -H 'a: s3cret", "a quote is never closed"),
        (f'curl {URL} -H "a: $(cat s3cret)"', "needs a shell"),
        (f"curl {URL} -H a:`s3cret`", "needs a shell"),
        (f'curl ^"{URL}^"', "Windows"),
        (f"curl {URL} --proxy-user=s3cret", "does not read curl's --proxy-user;"),
        (f"curl {URL} -H Authorization: s3cret", "names 2 URLs"),
        (f"curl {URL} -d '{{s3cret'", "not valid JSON"),
        (f"curl {URL} -d s3cret", "neither JSON nor a form"),
        (f"curl {URL} -X DELETE", "sends no message"),
    ],
)
def test_what_cannot_be_read_is_named_without_its_values(command, message):
    with pytest.raises(BadInput, match=message) as refused:
        read_curl(command)
    assert "s3cret" not in str(refused.value)
