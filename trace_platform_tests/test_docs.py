import re
import runpy
from pathlib import Path

import pytest

from trace_platform.settings import PREFIX, Settings

ROOT = Path(__file__).parents[1]
GENERATED = runpy.run_path(str(ROOT / "scripts/reference.py"))["PAGES"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text("utf-8") == GENERATED[name](), "run `make docs`"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_exist(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    named = {name.lower() for name in re.findall(rf"{PREFIX}([A-Z_]*[A-Z])\b", text)}
    assert named <= {*Settings.model_fields, "url", "token"}  # The last two are the client's.


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in readme] == []
