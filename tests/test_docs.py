import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCE_PATH = r"`((?:somgate|ingress|streams|schemas|tests|bench|examples|docs)/[\w./-]*)`"


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_source_path_resolves(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []
    assert [path for path in re.findall(SOURCE_PATH, prose(page)) if not (ROOT / path).exists()] == []


def test_the_guide_names_only_code_that_is_where_it_says():
    named = re.findall(r"`([\w.]+)`\s+in\s+`([\w/]+\.py)`", prose(ROOT / "CONTRIBUTING.md"))
    assert len(named) > 10
    for name, path in named:
        defined = re.findall(r"(?:def|class) (\w+)", (ROOT / path).read_text())
        assert set(name.split(".")) <= set(defined), f"{name} is not in {path}"
