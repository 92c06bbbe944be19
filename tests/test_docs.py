"""The manual's links, commands and specs are valid, and its reference is current."""

import re
from functools import cache

import pytest
import typer
import yaml
from markdown_it import MarkdownIt

from memtrial import Spec
from memtrial.cli.app import app
from tests import reference
from tests.commands import ROOT
from tests.running import load_system

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
OPTIONS = {
    name: {"-h", "--help", *(option for each in command.params for option in each.opts)}
    for name, command in typer.main.get_command(app).commands.items()
}
# It ends at a pipe, at the next command or at a comment.
COMMAND = re.compile(r"(?:^|[;&|] |/bin/|: )\s*memtrial ([a-z][\w-]*)(.*?)(?= [|#&]|;|$)", re.M)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def tokens(page, *kinds):
    found = (each for block in blocks(page) for each in (block, *(block.children or ())))
    return [token for token in found if token.type in kinds]


def anchors(page):
    """Those that GitHub gives its headings."""
    found = blocks(page)
    titles = (found[n + 1].content for n, block in enumerate(found) if block.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def unknown_words(code):
    """The commands and options in some code that memtrial does not have."""
    unquoted = re.sub(r"\"[^\"\n]*\"|'[^'\n]*'", "TEXT", code.replace("\\\n", " "))
    for name, rest in COMMAND.findall(unquoted):
        if name not in OPTIONS:
            yield name
        else:
            options = re.findall(r"(?<=[ \[])--?[a-z][\w-]*", rest)
            yield from (f"{name} {option}" for option in options if option not in OPTIONS[name])


@every_page
def test_relative_links_and_their_anchors_resolve(page):
    links = [t.attrGet("href") or t.attrGet("src") for t in tokens(page, "link_open", "image")]
    assert [link for link in links if "://" not in link and not resolves(page, link)] == []


@every_page
def test_commands_and_their_options_exist(page):
    code = [token.content for token in tokens(page, "fence", "code_block", "code_inline")]
    assert [word for each in code for word in unknown_words(each)] == []


@every_page
def test_the_source_files_that_it_names_exist(page):
    ours = "adapters|cli|core|data|deployments|flows|probes|report|scoring|tasks|tests|trial"
    code = (token.content for token in tokens(page, "code_inline"))
    paths = [path for path in code if re.fullmatch(rf"({ours})/[\w/]*(\.py|\.yaml|/)", path)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*/*.md")), ids=lambda page: page.name)
def test_its_specs_are_valid(page):
    for token in tokens(page, "fence"):
        if token.info == "yaml" and not {"jobs", "from"} & set(
            keys := yaml.safe_load(token.content)
        ):
            fees = {"systems": list(keys["fees"])} if "fees" in keys else {}
            for entry in Spec.model_validate(keys | fees).systems:
                assert load_system(entry.name).Options.parse(entry.options, page.name)


def test_the_reference_is_current():
    saved = {name: (reference.FOLDER / name).read_text("utf-8") for name in reference.pages()}
    assert saved == reference.pages(), "Run python -m tests.reference."


def test_a_wrong_link_command_or_option_is_noticed():
    readme = ROOT / "README.md"
    assert resolves(readme, "docs/reference/results.md#reportjson")
    assert not resolves(readme, "docs/reference/results.md#nowhere")
    assert not resolves(readme, "docs/nowhere.md")
    code = "memtrial run -s bm25 \\\n  --fast | tee -a log\nmemtrial check && memtrial fly  # --up"
    assert list(unknown_words(code)) == ["run --fast", "fly"]
