import json

import jsonschema
import pytest
from ruamel.yaml import YAML

from loadgen.errors import BadInput
from loadgen.profile.load import Source, import_named, load, load_file
from loadgen.profile.models.stages import Stage
from loadgen.profile.schema import schema_text
from tests.harness import ROOT

GOOD = """\
target:
  kind: http
  url: http://127.0.0.1:8000/chat
tasks:
  - name: track
    marks: [order]
    turns:
      - say: "Où est {{ order }}?"
        expect: [{contains: "{{ order }}"}]
stages:
  - name: peak
    rate: 40
    duration: 5m
slo: {success: 0.95, p95: 8s}
"""
SHIPPED = sorted((ROOT / "profiles").glob("*.yaml"))


def read(text, **environ):
    return load(Source("p.yaml", text, "."), environ)


def refusal(text, **environ):
    with pytest.raises(BadInput) as caught:
        read(text, **environ)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("duration", "durration", ':13: unknown key "durration"; did you mean "duration"?'),
        ("rate: 40", "Rate: 40", ':12: unknown key "Rate"; did you mean "rate"?'),
        ("rate: 40", "rate: 40\n    rate: 50", ':13: "rate" is repeated from line 12; keep one'),
        ("5m", "300", ':13: duration: "300" is not a duration; write it like 30s'),
        ("5m", "0s", ":13: duration: must be more than 0"),
        ("rate: 40", "rate: -1", ":12: rate: must be more than 0"),
        ("rate: 40", "rate: 0,5", ":12: rate: expected a number"),
        ("rate: 40", "rate: true", ":12: rate: expected a number, not true or false"),
        ("rate: 40", "rate: .inf", ":12: rate: "),
        ("rate: 40", "rate: nan", ":12: rate: "),
        ("rate: 40", "rate: 40\n    users: 3", ':13: users: "rate" and "users" do not go together'),
        ("    duration: 5m\n", "", ":11: stages: never ends"),
        ("0.95", "95", ':14: success: "95" is not a share; write it like 0.95 or 95%'),
        ("0.95", "", ":14: success: has no value"),
        ("{success: 0.95, p95: 8s}", "", ":14: slo: has no value"),
        ("{success: 0.95, p95: 8s}", "{}", ":14: slo: has no objective"),
        ("p95: 8s", "p95: 8", ':14: p95: "8" is not a duration'),
        ("p95: 8s", "p100: 8s", ':14: unknown key "p100"'),
        ("kind: http", "kind: htp", ':2: kind: unknown value "htp"; did you mean "http"?'),
        ("  kind: http\n", "", ':1: target: missing key "kind"'),
        ("  url: http://127.0.0.1:8000/chat\n", "", ':1: target: missing key "url"'),
        ("http://127.0.0.1:8000", "127.0.0.1:8000", ":3: url: not a URL"),
        ("8000", "80000", ":3: url: not a URL"),
        ("est {{ order }}", "est {{ ordr }}", ':8: unknown variable "ordr"; did you mean "order"?'),
        ("est {{ order }}", "est {{ order", ":8: not a valid template"),
        ("est {{ order }}", "est {{ order | nofilter }}", ":8: not a valid template"),
        ('contains: "{{ order }}"', "contains: {{ order }}", ":9: a value that starts with {{"),
        ('contains: "{{ order }}"', "regex: '('", ":9: regex: not a regular expression"),
        ('contains: "{{ order }}"', "jmespath: 'a..b'", ':9: jmespath: "a..b" is not JMESPath'),
        ('contains: "{{ order }}"', "schema: {type: strng}", ":9: type: not a JSON Schema"),
        ('contains: "{{ order }}"', 'contains: ""', ":9: contains: is empty"),
        ('contains: "{{ order }}"', "number: 1.2.3", ':9: number: "1.2.3" is not a number'),
        ('contains: "{{ order }}"', "python: gone.py:f", ":9: cannot load gone.py:f"),
        ('contains: "{{ order }}"', "contains: a, absent: b", ":9: expect: one check holds one"),
        ("  url", "\turl", ":3: not valid YAML"),
        ("8000/chat", "8000/${PATH_PART}", ":3: the variable PATH_PART is not set; export"),
        (
            "5m",
            "5m\n    faults: [{dependency: modl, kind: reset}]",
            ':14: unknown dependency "modl"',
        ),
        ("5m", "5m\n    faults: [{dependency: agent, kind: reset, status: 500}]", "does nothing"),
        ("5m", "5m\n    faults: [{dependency: agent, kind: reset, after: 6m}]", "has ended"),
        ("    turns:", "    expect_calls: [{tool: x}]\n    turns:", ":7: loadgen cannot see"),
        ("p95: 8s", "cost_per_task: 1", ":14: cost_per_task needs"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_mend(old, new, message):
    assert old in GOOD
    text = refusal(GOOD.replace(old, new))
    assert text.startswith("p.yaml:")
    assert message in text


@pytest.mark.parametrize("text", ["", "# nothing\n", "[1, 2]", "words", "a: 1\n---\nb: 2", "\x01"])
def test_what_is_no_profile_at_all_is_refused(text):
    assert refusal(text).startswith("p.yaml:")


def test_aliases_and_nesting_are_limited():
    levels = "".join(f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12))
    assert "200,000 values" in refusal("l0: &l0 x\n" + levels)
    assert "nested more than 64" in refusal("a: " + "[" * 5000 + "]" * 5000)
    assert "nested more than 64" in refusal("a: &a [*a]")


def test_anchors_and_merges_work():
    text = GOOD.replace("  - name: peak", "  - &peak\n    name: peak")
    stages = read(
        text.replace("slo:", "  - {<<: *peak, name: more, rate: 80}\nslo:")
    ).profile.stages
    assert [(s.name, s.rate, s.duration) for s in stages] == [("peak", 40, 300), ("more", 80, 300)]


@pytest.mark.parametrize(
    "written", ["007", "1.10", "2024-01-05", "no", "0x1F", "12:30", "1e3", "1_000"]
)
def test_text_that_looks_like_something_else_stays_as_typed(written):
    text = GOOD.replace('contains: "{{ order }}"', f"contains: {written}")
    assert read(text).profile.tasks[0].turns[0].expect[0].contains == written


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "p.yaml").write_bytes(GOOD.replace("\n", newline).encode(encoding))
    assert load_file(tmp_path / "p.yaml").profile == read(GOOD).profile


@pytest.mark.parametrize(
    ("written", "seconds"), [("250ms", 0.25), ("1m30s", 90), ("2 min", 120), ("1.5H", 5400)]
)
def test_durations(written, seconds):
    assert read(GOOD.replace("5m", written)).profile.stages[0].duration == seconds


def test_percentile_keys_name_their_share():
    slo = read(GOOD.replace("p95: 8s", "p999: 9s, p99.5: 1s, p5: 2s, ttft_p50: 1s")).profile.slo
    assert [share for _, share, _ in slo.percentiles()] == [0.999, 0.995, 0.05, 0.5]


def test_values_from_the_environment_are_used_but_stored_by_name():
    text = GOOD.replace("40", "${RATE}").replace(
        "/chat", "/chat\n  headers: {X-A: 'a ${KEY} $${KEPT}'}"
    )
    loaded = read(text, RATE="12", KEY="s3cr3t/+value")
    assert loaded.profile.stages[0].rate == 12
    assert loaded.profile.target.headers == {"X-A": "a s3cr3t/+value ${KEPT}"}
    stored = loaded.stored()
    assert (stored["stages"][0]["rate"], "s3cr3t" in json.dumps(stored)) == ("${RATE}", False)
    assert loaded.secrets.mask("12 s3cr3t/+value s3cr3t%2F%2Bvalue") == "12 ${KEY} ${KEY}"


def test_credentials_typed_into_a_profile_are_hidden_too():
    target = "me:hunter2pw@127.0.0.1:8000/chat?api_key=abcdefgh"
    target += "\n  headers: {Authorization: Bearer sk-12345678}"
    stored = json.dumps(read(GOOD.replace("127.0.0.1:8000/chat", target)).stored())
    assert not any(secret in stored for secret in ("hunter2pw", "abcdefgh", "sk-12345678"))


def test_an_error_never_shows_a_value_from_the_environment():
    text = refusal(GOOD.replace("5m", "${WAIT}"), WAIT="Not-A-Duration")
    assert "${WAIT}" in text
    assert "not-a-duration" not in text.lower()


def test_no_part_of_a_secret_survives_shortening():
    secrets = read(GOOD.replace("chat", "${KEY}"), KEY="abcdefghijklmnop").secrets
    assert "abc" not in secrets.excerpt("x" * 290 + "abcdefghijklmnop" + "x" * 50)


def test_the_published_schema_is_current():
    assert (ROOT / "profiles/profile.schema.json").read_text() == schema_text(), "run `make schema`"


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_each_shipped_profile_fits_the_schema_and_points_at_loopback(path):
    jsonschema.validate(YAML(typ="safe").load(path), json.loads(schema_text()))
    profile = load_file(path).profile
    assert profile.target.url.startswith("http://127.0.0.1:")
    for stage in profile.stages:
        assert Stage.model_validate(stage.model_dump(mode="json", exclude_none=True)) == stage


@pytest.mark.parametrize(
    ("old", "new"), [("duration", "durration"), ("p95", "q95"), ("http\n", "x\n")]
)
def test_the_schema_refuses_what_loadgen_refuses(old, new):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            YAML(typ="safe").load(GOOD.replace(old, new)), json.loads(schema_text())
        )


def test_a_profile_may_be_saved_as_windows_1252(tmp_path):
    (tmp_path / "p.yaml").write_bytes(GOOD.encode("cp1252"))
    assert load_file(tmp_path / "p.yaml").profile == read(GOOD).profile


def test_a_python_target_travels_as_text_and_is_not_run_by_loading(tmp_path):
    text = "target: {kind: python, function: 'agent.py:reply'}\n" + GOOD[GOOD.index("tasks:") :]
    source = Source("p.yaml", text, str(tmp_path))
    with pytest.raises(BadInput, match=r"p\.yaml:1: function: .*agent\.py: cannot be read"):
        load(source)
    (tmp_path / "agent.py").write_text("import pathlib\npathlib.Path(__file__).unlink()\nreply = 7")
    load(source)
    assert (tmp_path / "agent.py").exists()
    assert import_named("agent.py:reply", source) == 7


def test_client_secrets_and_the_keys_of_mcp_servers_are_hidden():
    target = {"kind": "openai", "url": "https://127.0.0.1:1", "model": "m"}
    target["auth"] = {"token_url": target["url"], "client_id": "me", "client_secret": "hunter2pw"}
    target["mcp"] = {"shop": {"url": target["url"], "headers": {"X-Api-Key": "sk-12345678"}}}
    stored = json.dumps(
        read(f"target: {json.dumps(target)}\n{GOOD[GOOD.index('tasks:') :]}").stored()
    )
    assert not any(secret in stored for secret in ("hunter2pw", "sk-12345678"))


@pytest.mark.parametrize(
    "echoed", [r"Abc\/1+x\u0026Q=", r"Abc/1\u002Bx&Q\u003d", "Abc/1%2Bx%26Q%3d", "Abc/1+x&amp;Q="]
)
def test_a_secret_is_masked_however_a_server_escapes_it(echoed):
    secrets = read(GOOD.replace("chat", "${KEY}"), KEY="Abc/1+x&Q=").secrets
    assert secrets.mask(f"bad key {echoed}!") == "bad key ${KEY}!"


DEEP = "(" * 500 + "a" + ")" * 500
CHECK = '{contains: "{{ order }}"}'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{success: 0.95, p95: 8s}", "{tasks: {track: {}}}", ":14: slo: has no objective"),
        ("{success: 0.95, p95: 8s}", "{tasks: {}, allow: [leaks]}", ":14: slo: has no objective"),
        ("127.0.0.1", "127.0.0.256", ":3: url: not a URL"),
        ("kind: http", f"kind: http\n  ca: {'x' * 300}", ":3: ca: no such file"),
        (CHECK, '{regex: "a{99999999999}"}', ":9: regex: not a regular expression"),
        (CHECK, f'{{regex: "{DEEP}"}}', ":9: regex: not a regular expression"),
        (CHECK, f'{{jmespath: "{DEEP}"}}', "is not JMESPath"),
        (CHECK, f'{{contains: "{{{{ {DEEP} }}}}"}}', ":9: not a valid template"),
        (CHECK, "{schema: {$schema: 7}}", ":9: $schema: expected text"),
        ("Où", "\\UFFFFFFFF", "p.yaml: not valid YAML"),
        ("target:", "%YAML 1.3\n---\ntarget:", "p.yaml: not valid YAML"),
    ],
    ids=lambda text: text[:20],
)
def test_what_would_pass_unjudged_or_break_a_parser_is_refused(old, new, message):
    assert message in refusal(GOOD.replace(old, new))


def test_yes_is_true_in_either_version_of_yaml():
    for directive in ("", "%YAML 1.1\n---\n"):
        assert read(directive + GOOD + "simulated: yes\n").profile.simulated


def test_an_emoji_that_json_escaped_is_one_character():
    escaped = GOOD.replace("Où", json.dumps("\N{PACKAGE}").strip('"'))
    assert read(escaped).profile.tasks[0].turns[0].say.startswith("\N{PACKAGE} est")


def test_a_file_of_checks_cannot_end_loadgen_with_a_pass(tmp_path):
    (tmp_path / "checks.py").write_text("import sys\nsys.exit(0)\n")
    text = GOOD.replace(CHECK, '{python: "checks.py:polite"}')
    with pytest.raises(BadInput, match=r":9: cannot load checks.py:polite \(SystemExit"):
        load(Source("p.yaml", text, str(tmp_path)))


@pytest.mark.parametrize(
    "typed",
    [
        "auth: {every: 5m, command: [issue, --client-secret, hunter2pw, --for, shop]}",
        "auth: {every: 5m, command: [issue, --password=hunter2pw, --for=shop]}",
        "headers: {X-Auth: hunter2pw, X-For: shop}",
        "headers: {X-Caller: Bearer hunter2pw, X-For: shop}",
    ],
)
def test_a_credential_is_known_by_its_option_or_its_scheme(typed):
    stored = json.dumps(read(GOOD.replace("kind: http", f"kind: http\n  {typed}")).stored())
    assert ("hunter2pw" in stored, "shop" in stored) == (False, True)
