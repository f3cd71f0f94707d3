#!/usr/bin/env python3
"""Checks that built programs and older clients still work, by holding the tree against a baseline.

The interface is a set of facts, one to a line: symbols, constants, layouts and messages. A recorded fact
must stay true. New facts are welcome, but for the few that break an old peer.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Fact = tuple[str, str]  # what it is about, and what holds

# Each layout is given for both, in this order.
TARGETS = ("x86_64-linux-gnu", "armv7-linux-gnueabihf")
# The caller tells their size, so they may grow.
GROWING = ("pmud_options", "pmud_counter")
# From protobuf's descriptor.proto.
LABELS = ("", "optional", "required", "repeated")
TYPES = ("", "double", "float", "int64", "uint64", "int32", "fixed64", "fixed32", "bool", "string", "group",
         "message", "bytes", "uint32", "enum", "sfixed32", "sfixed64", "sint32", "sint64")


def output_of(*command: str | Path, given: str = "") -> str:
    try:
        return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"interface.py: {error}")


def clang(tree: Path, *options: str, target: str = TARGETS[0]) -> str:
    return output_of("clang", f"--target={target}", "-std=gnu11", "-ffreestanding", f"-I{tree}/include",
                     *options, "-xc", "-",
                     given="#include <pmud.h>\n#include <pmud/odph_perf.h>\n")


def symbols(library: Path, declarations: list[Any]) -> Iterator[Fact]:
    prototypes = {d["name"]: d["type"]["qualType"] for d in declarations if d["kind"] == "FunctionDecl"}
    for soname in re.findall(r"SONAME +(\S+)", output_of("objdump", "-p", library)):
        yield "soname", soname
    exported = output_of("nm", "--dynamic", "--defined-only", "--with-symbol-versions", library)
    for kind, name, version in re.findall(r" (\w) ([\w.]+)@*(\S*)$", exported, re.M):
        if kind != "A":
            yield f"symbol {name}@{version}", prototypes.get(name, "undeclared")


def constants(tree: Path, declarations: list[Any]) -> Iterator[Fact]:
    macros = clang(tree, "-dM", "-E") + (tree / "proto/frame.h").read_text()
    number_or_path = r'^#define ((?:PMUD|PROTOCOL|FRAME)_\w+) (\(?\d.*|U?INT.*|"/.*)$'
    for name, text in re.findall(number_or_path, macros, re.M):
        yield f"constant {name}", text

    for enum in (d for d in declarations if d["kind"] == "EnumDecl"):
        value = -1
        for item in (i for i in enum["inner"] if i["kind"] == "EnumConstantDecl"):
            written = [int(node["value"]) for node in item.get("inner", []) if "value" in node]
            value = written[0] if written else value + 1
            yield f"constant {item['name']}", str(value)


def layouts_for(tree: Path, target: str) -> Iterator[tuple[str, str, str]]:
    dump = clang(tree, "-fsyntax-only", "-Xclang", "-fdump-record-layouts-complete", target=target)
    for name, body, size in re.findall(r"\| struct (pmud_\w+)\n(.*?)\[sizeof=(\d+)", dump, re.S):
        if name not in GROWING:
            yield f"struct {name}", "size", size
        for offset, kind, field in re.findall(r"^ *(\S+) \|   (\S.*) (\w+)$", body, re.M):
            if not field.startswith("reserved"):
                yield f"field {name}.{field}", f"{kind} at", offset


def layouts(tree: Path) -> Iterator[Fact]:
    for wide, narrow in zip(*(layouts_for(tree, target) for target in TARGETS), strict=True):
        yield wide[0], f"{wide[1]} {wide[2]}" + ("" if wide == narrow else f", on 32 bits {narrow[2]}")


def decode(data: bytes) -> dict[int, list[Any]]:
    """One of descriptor.proto's messages, by field number. They hold only integers and strings of bytes."""
    fields: dict[int, list[Any]] = {}
    rest = iter(data)

    def varint(byte: int) -> int:
        return byte if byte < 128 else byte - 128 + (varint(next(rest)) << 7)

    for first in rest:
        tag, value = varint(first), varint(next(rest))
        fields.setdefault(tag >> 3, []).append(bytes(next(rest) for _ in range(value)) if tag & 7 else value)
    return fields


def wire_enums(enums: list[bytes], scope: str) -> Iterator[Fact]:
    for enum in map(decode, enums):
        for value in map(decode, enum[2]):
            yield f"enum {scope}{enum[1][0].decode()} {value[2][0]}", value[1][0].decode()


def wire_messages(messages: list[bytes], scope: str) -> Iterator[Fact]:
    for message in map(decode, messages):
        name = scope + message[1][0].decode()
        oneofs = [decode(oneof)[1][0].decode() for oneof in message.get(8, [])]
        for field in map(decode, message.get(2, [])):
            label = f"oneof {oneofs[field[9][0]]}" if 9 in field else LABELS[field[4][0]]
            kind = field[6][0].decode().rpartition(".")[2] if 6 in field else TYPES[field[5][0]]
            default = f" = {field[7][0].decode()}" if 7 in field else ""
            yield f"message {name} {field[3][0]}", f"{label} {kind} {field[1][0].decode()}{default}"
        yield from wire_messages(message.get(3, []), f"{name}.")
        yield from wire_enums(message.get(4, []), f"{name}.")


def wire(tree: Path, source: Path, scope: str) -> Iterator[Fact]:
    with tempfile.NamedTemporaryFile() as descriptors:
        output_of("protoc-c", f"-I{tree}/proto", f"-I{source.parent}",
                  f"--descriptor_set_out={descriptors.name}", source.name)
        file = decode(decode(Path(descriptors.name).read_bytes())[1][0])
    yield from wire_messages(file[4], scope)
    yield from wire_enums(file.get(5, []), scope)


def facts_of(tree: Path, library: Path) -> dict[str, str]:
    declarations = json.loads(clang(tree, "-fsyntax-only", "-Xclang", "-ast-dump=json"))["inner"]
    facts = [*symbols(library, declarations), *sorted(constants(tree, declarations)),
             *layouts(tree), *wire(tree, tree / "proto/pmud.proto", ""),
             *wire(tree, tree / "daemon/store/state.proto", "state.")]
    return {subject: text.replace("_Bool", "bool") for subject, text in facts}


def breaks(recorded: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    for subject, text in recorded.items():
        if subject not in now:
            yield f"{subject} is gone"
        elif now[subject] != text:
            yield f"{subject} was '{text}', and is '{now[subject]}'"

    released = {subject.partition("@")[2] for subject in recorded}
    known_messages = {subject.rpartition(" ")[0] for subject in recorded if subject.startswith("message ")}
    for subject, text in now.items():
        if subject in recorded:
            continue
        if subject.startswith("symbol ") and subject.partition("@")[2] in released:
            yield f"{subject} is new, so it needs a new version node in libpmud.map"
        if subject.rpartition(" ")[0] in known_messages and text.startswith("required "):
            yield f"{subject} is new, so old peers do not send it; make it optional"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libpmud.so, as built from the tree")
    parser.add_argument("--tree", type=Path, default=Path(__file__).resolve().parents[2])
    parser.add_argument("--record", action="store_true", help="make the tree's interface the baseline")
    arguments = parser.parse_args()

    baseline = Path(__file__).with_name("baseline")
    now = facts_of(arguments.tree, arguments.library)
    if arguments.record:
        baseline.write_text("".join(f"{subject}: {text}\n" for subject, text in now.items()))
        print(f"recorded {len(now)} facts in {baseline}")
        return 0

    recorded = dict(line.split(": ", 1) for line in baseline.read_text().splitlines())
    problems = list(breaks(recorded, now))
    if problems:
        print(*problems, "Undo this, or if what it breaks was never released, run ./run baseline", sep="\n")
        return 1
    print(f"{len(recorded)} recorded facts hold, and {len(now) - len(recorded)} are new")
    return 0


if __name__ == "__main__":
    sys.exit(main())
