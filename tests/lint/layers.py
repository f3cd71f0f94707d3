"""Checks which folders include which, and what some folders may not call: layers.py TREE

It prints a line for each violation, and exits with 1 if there is one. docs/lab.md states the rules.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each top folder of the product, and the others that it may include.
MAY_INCLUDE: dict[str, set[str]] = {
    "include": set(),
    "base": {"include"},
    "events": {"include", "base"},
    "proto": {"include", "base"},
    "client": {"include", "base", "events", "proto"},
    "daemon": {"include", "base", "events", "proto"},
}
LIBRARY = Path("client/libpmud")
POLICY = Path("daemon/policy")
# These hold results and render them. The daemon is asked in client/pmuctl/sources/ and by the verbs.
OFFLINE = (Path("client/report"), Path("client/pmuctl/output"))
CONNECTION = Path("proto/connection.h")

# Functions that reach the kernel or a file: the C library's, then those of base/ and of other libraries.
DOES_IO = re.compile(
    r"""(f|fd|fre|p)?open(at|dir)?|creat|[fp]?close|[fp]?(read|write)v?|read(dir|link)(at)?|scandir|glob|n?ftw
    |[fl]?stat(at|x|fs)?|f?access(at)?|realpath|(unlink|mkdir|rename)(at)?|mmap|ioctl|fcntl|syscall|prctl
    |v?[fd]?printf|v?f?scanf|f?put(s|c|char)|f?get(s|c|char|line|delim)|fflush|perror|v?(err|warn)x?|v?syslog
    |socket(pair)?|connect|bind|listen|accept4?|(send|recv)(to|from|msg)?|[gs]etsockopt
    |fork|exec[lv]\w*|system|kill|(u|nano)?sleep|time|clock_\w+|gettimeofday|sysconf|[gs]etrlimit|sched_\w+
    |get(pw|gr)\w+|getrandom|dlopen|p?(poll|select)|epoll_\w+
    |pmud_file_\w+|pmud_cpus_[gs]et_affinity|machine_(load|changed|warn)|catalog_\w+
    |log_\w+|perf_open|sd_\w+""",
    re.VERBOSE,
)
TALKS_TO_DAEMON = re.compile(
    r"pmud_(connect\w*|frame_(send|receive)|(lease|region|feed)_(open|close)|feed_refresh)|socket|connect"
)
SLEEPS = re.compile(r"(u|nano|clock_nano)?sleep")
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)
CALL = re.compile(r"(?<![\w.])(?<!->)(\w+)\s*\(")
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'""", re.DOTALL)

# For a folder and another that it includes, the places that do so.
Uses = dict[tuple[Path, Path], list[str]]


def includes_of(file: Path) -> Iterator[tuple[int, Path]]:
    """Yields the line and the path of each of the tree's files that this one includes, in any spelling."""
    text = file.read_text()
    for match in INCLUDE.finditer(text):
        for folder in (file.parent, Path("."), Path("include")):
            header = Path(os.path.relpath(folder / match[1]))
            if header.is_file():
                yield text.count("\n", 0, match.start()) + 1, header
                break


def is_private(header: Path, seen: frozenset[Path] = frozenset()) -> bool:
    if header.name == "internal.h" or (header.parent == LIBRARY and header.name != "inspect.h"):
        return True
    # Including another folder's private header is a violation of its own, and is reported once, there.
    return header not in seen and any(
        other.parent == header.parent and is_private(other, seen | {header})
        for _, other in includes_of(header)
    )


def is_offline(file: Path) -> bool:
    return any(folder in file.parents for folder in OFFLINE)


def brings_connection(header: Path, seen: frozenset[Path] = frozenset()) -> bool:
    # A header of an offline folder that does so is a violation of its own, and is reported once, there.
    if header in seen or is_offline(header):
        return False
    return header == CONNECTION or any(
        brings_connection(other, seen | {header}) for _, other in includes_of(header)
    )


def include_violation(file: Path, header: Path) -> str | None:
    top = file.parts[0]
    if header.parts[0] != top and header.parts[0] not in MAY_INCLUDE[top]:
        return f"{top}/ may not include {header}"
    if header.parent != file.parent and is_private(header):
        return f"{header} is private to {header.parent}/"
    if POLICY in file.parents and header.parts[0] == "daemon" and POLICY not in header.parents:
        return f"{POLICY}/ does no I/O, so it may not include {header}"
    if is_offline(file) and brings_connection(header):
        return f"{file.parent}/ does not talk to the daemon, so it may not include {header}"
    return None


def call_violations(file: Path, forbidden: re.Pattern[str], rule: str) -> Iterator[str]:
    code = COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n"), file.read_text())
    for match in CALL.finditer(code):
        if forbidden.fullmatch(match[1]):
            line = code.count("\n", 0, match.start()) + 1
            yield f"{file}:{line}: {file.parent}/ {rule}, so it may not call {match[1]}()"


def find_chain(uses: Uses, start: Path, goal: Path) -> list[Path] | None:
    """The shortest chain of folders from `start` to `goal`, in which each includes the next."""
    chains, seen = [[start]], {start}
    for chain in chains:
        if chain[-1] == goal:
            return chain
        for user, used in uses:
            if user == chain[-1] and used not in seen:
                seen.add(used)
                chains.append([*chain, used])
    return None


def cycle_violations(uses: Uses) -> Iterator[str]:
    """Reports each cycle at its link with the fewest includes, which is most likely the wrong one."""
    for user, used in sorted(uses, key=lambda link: len(uses[link])):
        if chain := find_chain(uses, used, user):
            cycle = " -> ".join(f"{folder}/" for folder in [user, *chain])
            yield from (f"{place}: folders include each other: {cycle}" for place in uses.pop((user, used)))


def violations() -> Iterator[str]:
    uses: Uses = {}
    for file in (file for top in MAY_INCLUDE for file in sorted(Path(top).rglob("*.[chS]"))):
        for line, header in includes_of(file):
            if violation := include_violation(file, header):
                yield f"{file}:{line}: {violation}"
            elif header.parent != file.parent:
                uses.setdefault((file.parent, header.parent), []).append(f"{file}:{line}")
        if POLICY in file.parents:
            yield from call_violations(file, DOES_IO, "does no I/O")
        elif file.parts[0] == "daemon":
            yield from call_violations(file, SLEEPS, "serves all clients in one loop")
        elif is_offline(file):
            yield from call_violations(file, TALKS_TO_DAEMON, "does not talk to the daemon")
    yield from cycle_violations(uses)


def main() -> int:
    os.chdir(sys.argv[1])
    found = list(violations())
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
