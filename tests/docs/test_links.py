"""Checks that what the pages link to or name exists, as does each page that the source names."""

import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = (
    *(".ci", "base", "benchmarks", "cmake", "compat", "deploy", "docs", "examples", "interpreter"),
    *("loader", "runtime", "scripts", "server", "tests", "third_party", "tools"),
)
FILES = [
    path
    for path in [*ROOT.iterdir(), *(path for top in FOLDERS for path in (ROOT / top).rglob("*"))]
    if path.is_file() and "__pycache__" not in path.parts
]
PAGES = [path for path in FILES if path.suffix == ".md"]


def prose_of(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page: Path) -> set[str]:
    """The names that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page: Path) -> Iterator[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    text = re.sub(r"`[^`]*`", "", prose_of(page))
    for target in re.findall(r"\]\(([^):]+)\)", text):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_each_link_leads_to_a_file_and_a_heading() -> None:
    links = [(page, *link) for page in PAGES for link in links_of(page)]
    assert links
    broken = [
        f"{page}: {path}#{anchor}"
        for page, path, anchor in links
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_index_lists_each_page() -> None:
    index = ROOT / "docs/README.md"
    listed = {index, *(path for path, _ in links_of(index))}
    assert set((ROOT / "docs").rglob("*.md")) - listed == set()


def test_each_path_that_a_page_names_exists() -> None:
    pattern = rf"`((?:{'|'.join(map(re.escape, FOLDERS))})/[\w./-]*)[` ]"
    named = [(page, path) for page in PAGES for path in re.findall(pattern, prose_of(page))]
    assert named
    assert [f"{page}: {path}" for page, path in named if not (ROOT / path).exists()] == []


def test_each_page_that_a_comment_or_a_message_names_exists() -> None:
    named = [
        (file, path)
        for file in FILES
        for path in re.findall(r"\bdocs/[\w/-]+\.md\b", file.read_text(errors="replace"))
    ]
    assert named
    assert [f"{file}: {path}" for file, path in named if not (ROOT / path).exists()] == []
