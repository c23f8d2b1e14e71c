"""Splits a command into words as bash would. Nothing in it is ever run."""

import codecs
import re

from loadgen.errors import BadInput

# A shell variable stays in a word as its name between two NULs, which no argument can hold.
VARIABLE = re.compile("\0(\\w+)\0")

_PART = re.compile(
    r"""(?P<joined>\\[ \t]*\r?\n)
      | (?P<space>\s+)
      | (?P<end>[|;&<>])
      | '(?P<single>[^']*)'
      | \$'(?P<escaped>(?:[^'\\]|\\.)*)'
      | "(?P<double>(?:[^"\\]|\\.)*)"
      | \\(?P<quoted>.)
      | (?P<bare>(?:[^\s'"\\|;&<>$]|\$(?!')|(?<=\S)&(?=\w+=))+)""",
    re.VERBOSE | re.DOTALL,
)
_EXPANDED = re.compile(r"""\\\r?\n|\\([$`"\\])|\$\{([A-Za-z_]\w*)\}|\$([A-Za-z_]\w*)|(\$[({]|`)""")
_ESCAPE = re.compile(
    r"\\(?:u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|(x[0-9a-fA-F]{2}|[0-7]{1,3}|.))"
)


def words_of(command: str) -> list[str]:
    """The words of the first command. What follows a pipe or a semicolon is left out."""
    if re.search(r'\^"|[\^`]\r?\n', command):
        raise BadInput('--curl: this is a Windows command; choose "Copy as cURL (bash)"')
    words: list[str] = []
    at, in_word = 0, False
    while at < len(command):
        part = _PART.match(command, at)
        if part is None or "\0" in command:
            raise BadInput("--curl: a quote is never closed; give `--curl -`, and paste it there")
        at, kind = part.end(), str(part.lastgroup)
        if kind == "end":
            break
        if kind in ("joined", "space"):
            in_word = in_word and kind == "joined"
            continue
        text = part[kind]
        if kind == "escaped":
            text = _unescaped(text)
        elif kind in ("double", "bare"):
            text = _EXPANDED.sub(_expanded, text)
        if in_word:
            words[-1] += text
        else:
            words.append(text)
        in_word = True
    return words


def _expanded(found: re.Match[str]) -> str:
    escaped, braced, plain, command = found.groups()
    if command:
        raise BadInput(
            f"--curl: {command} needs a shell, and loadgen runs none; "
            "export its result, and write $NAME in its place"
        )
    if name := braced or plain:
        return f"\0{name}\0"
    return escaped or ""


def _unescaped(text: str) -> str:
    """The inside of $'...', in which \\xNN is a byte and \\uNNNN a character."""
    data, at = bytearray(), 0
    for found in _ESCAPE.finditer(text):
        data += text[at : found.start()].encode(errors="replace")
        at = found.end()
        if code := found[1] or found[2]:
            data += chr(min(int(code, 16), 0x10FFFF)).encode(errors="surrogatepass")
        elif re.fullmatch(r"""x..|[0-3]?[0-7]{1,2}|[abfnrtv\\'"]""", found[3]):
            data += codecs.decode(found[0], "unicode_escape").encode("latin-1")
        else:
            data += found[0].encode(errors="replace")
    data += text[at:].encode(errors="replace")
    try:
        halves = data.replace(b"\0", b"").decode(errors="surrogatepass")
    except UnicodeDecodeError:
        halves = data.replace(b"\0", b"").decode("latin-1")  # as Firefox writes é
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
