"""Checks who includes whom, and that daemon/policy/ does no I/O: layers.py TREE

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
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)
CALL = re.compile(r"(?<![\w.])(?<!->)(\w+)\s*\(")
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'""", re.DOTALL)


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
    if header.name == "internal.h" or header.parent == LIBRARY:
        return True
    # Including another folder's private header is a violation of its own, and is reported once, there.
    return header not in seen and any(
        other.parent == header.parent and is_private(other, seen | {header})
        for _, other in includes_of(header)
    )


def include_violations(file: Path) -> Iterator[str]:
    top = file.parts[0]
    for line, header in includes_of(file):
        if header.parts[0] != top and header.parts[0] not in MAY_INCLUDE[top]:
            yield f"{file}:{line}: {top}/ may not include {header}"
        elif header.parent != file.parent and is_private(header):
            yield f"{file}:{line}: {header} is private to {header.parent}/"
        elif POLICY in file.parents and header.parts[0] == "daemon" and POLICY not in header.parents:
            yield f"{file}:{line}: {POLICY}/ does no I/O, so it may not include {header}"


def io_violations(file: Path) -> Iterator[str]:
    code = COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n"), file.read_text())
    for match in CALL.finditer(code):
        if DOES_IO.fullmatch(match[1]):
            line = code.count("\n", 0, match.start()) + 1
            yield f"{file}:{line}: {POLICY}/ does no I/O, so it may not call {match[1]}()"


def main() -> int:
    os.chdir(sys.argv[1])
    violations: list[str] = []
    for top in MAY_INCLUDE:
        for file in sorted(Path(top).rglob("*.[chS]")):
            violations += include_violations(file)
            if POLICY in file.parents:
                violations += io_violations(file)
    for violation in violations:
        print(violation)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
