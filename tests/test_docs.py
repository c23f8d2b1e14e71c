"""The docs' links lead somewhere, and their YAML is what loadgen reads."""

import json
import re

import pytest
from ruamel.yaml import YAML

from loadgen.profile.document import Document
from loadgen.profile.model import Profile
from tests.harness import ROOT, profile_for

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


@each_page
def test_parts_of_profiles_are_valid(page):
    around = profile_for("http://127.0.0.1:1", [{"name": "s", "users": 1, "tasks": 1}])
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
        part = YAML(typ="safe").load(block)
        if isinstance(part, dict) and part.keys() <= Profile.model_fields.keys():
            environ = dict.fromkeys(re.findall(r"\$\{(\w+)", block), "value")
            Profile.model_validate(Document(page.name, json.dumps(around | part), environ).data)
