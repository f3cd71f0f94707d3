"""Reads what the user docs promise, for documented.sh.

docs.py names               a line for each name: "call pmud_read", "option stat -e", "key list uid" and so on
docs.py examples FOLDER     writes each block of code there, as PAGE-LINE.LANGUAGE
docs.py links FILE...       a line for each link in these files that leads nowhere
"""

import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
MAN = TOP / "docs/man"
FOR_DEVELOPERS = {"architecture.md", "lab.md", "performance.md"}
PAGES = [TOP / "README.md", *(p for p in sorted(TOP.glob("docs/*.md")) if p.name not in FOR_DEVELOPERS)]
BOLD_OPTION = r"\*(--?[a-zA-Z][a-z-]*)\*"


def blocks(page: Path) -> Iterator[tuple[int, str, str]]:
    """Yields the line, the language and the text of each block of code."""
    text = page.read_text()
    for match in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        yield text.count("\n", 0, match.start()) + 1, match[1], match[2]


def entries(manual: str) -> Iterator[tuple[str, str, str]]:
    """Yields the section, the first line and the indented text of each entry of a man page."""
    for section, text in re.findall(r"^# (.*?)\n(.*?)(?=^# |\Z)", (MAN / manual).read_text(), re.M | re.S):
        for head, body in re.findall(r"^(\*.*)\n(\t.*\n(?:\n*\t.*\n)*)", text, re.MULTILINE):
            yield section, head, body


def pmuctl_manual() -> Iterator[str]:
    for section, head, body in entries("pmuctl.1.scd"):
        verb = re.match(r"\*([a-z]+)\*", head)
        if section == "OPTIONS":
            yield from (f"option pmuctl {option}" for option in re.findall(BOLD_OPTION, head))
        elif verb:
            yield f"verb {verb[1]}"
            yield from (f"option {verb[1]} {option}" for option in re.findall(BOLD_OPTION, head))
            # The keys are the words in italics, from "JSON" to the end of its paragraph.
            for text in re.findall(r"JSON.*?(?=\n\n|\Z)", body, re.DOTALL):
                yield from (f"key {verb[1]} {key}" for key in re.findall(r"\b_([a-z]\w*)_\b(?!\.md)", text))


def daemon_manuals() -> Iterator[str]:
    for section, head, _ in entries("pmud.8.scd"):
        if section == "OPTIONS":
            yield from (f"option pmud {option}" for option in re.findall(BOLD_OPTION, head))
    for section, head, _ in entries("pmud.conf.5.scd"):
        yield f"setting {section.strip('[]')} {head.split('*')[1]}"


def command_lines(code: str) -> Iterator[str]:
    """The verb and the options of each pmuctl command, up to the program that it runs."""
    for line in re.findall(r"(?:^\$ |^|sudo |-- |=)(?:\S*/)?pmuctl ([a-z].*)", code, re.MULTILINE):
        verb, *words = shlex.split(line, comments=True)
        yield f"verb {verb}"
        for word in words:
            if word in ("--", "|"):
                break
            if word.startswith("-"):
                yield f"option {verb} {word}"


def names() -> Iterator[str]:
    yield from pmuctl_manual()
    yield from daemon_manuals()
    for page in PAGES + sorted(MAN.glob("*.scd")):
        yield from (f"variable {name}" for name in re.findall(r"\bPMUD_[A-Z_]+[A-Z]\b", page.read_text()))
        for _, language, code in blocks(page):
            yield from command_lines(code)
            if language == "c" or page.name == "libpmud.3.scd":
                yield from (f"call {name}" for name in re.findall(r"\b((?:pmud|odph)_\w+)\(", code))


def write_examples(folder: Path) -> None:
    for page in PAGES:
        for line, language, code in blocks(page):
            (folder / f"{page.stem}-{line}.{language or 'txt'}").write_text(code)


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> set[str]:
    """The anchor of each heading, spelt as GitHub does."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


def links(file: Path) -> Iterator[tuple[Path, str]]:
    """Yields the target and the anchor of each link of a page, or of each page that another file names."""
    if file.suffix == ".md":
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(file)):
            yield file.parent / path if path else file, anchor
    # A man page names a page in italics.
    for name in re.findall(r"(?:\bdocs/|\b_)([a-z0-9-]+\.md)", file.read_text(errors="replace")):
        yield TOP / "docs" / name, ""


def broken_links(files: list[str]) -> Iterator[str]:
    for file in files:
        for target, anchor in links(Path(file)):
            if not target.exists():
                yield f"{file}: there is no {target}"
            elif anchor and anchor not in anchors(target):
                yield f"{file}: {target.name} has no heading #{anchor}"


if __name__ == "__main__":
    if sys.argv[1] == "names":
        print(*sorted(set(names())), sep="\n")
    elif sys.argv[1] == "links":
        print(*broken_links(sys.argv[2:]), sep="\n")
    else:
        write_examples(Path(sys.argv[2]))
