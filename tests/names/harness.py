"""Runs pmuctl on made-up machines, and a module's test_* functions as TAP."""
import json
import os
import platform
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Mapping, NoReturn

Row = dict[str, Any]
Files = Mapping[str, str]

USAGE, UNSUPPORTED = 2, 6
PMUS = "sys/bus/event_source/devices/"
CPUS = "sys/devices/system/cpu/"
EVENT_FILES = "etc/pmud/events/"

_scratch = tempfile.TemporaryDirectory(prefix="pmud-names-")


class Skip(Exception):
    """The test's input is absent."""


def scratch() -> Path:
    return Path(tempfile.mkdtemp(dir=_scratch.name))


def same(got: object, wanted: object, what: object = "") -> None:
    if got != wanted:
        raise AssertionError(f"{what}: got {got!r}, wanted {wanted!r}")


def says(text: str, *parts: str) -> None:
    for part in parts:
        if part not in text:
            raise AssertionError(f"{part!r} is not in {text!r}")


def pick(rows: list[Row], *keys: str) -> list[Any]:
    """One key of each row, or a tuple of several."""
    return [row[keys[0]] if len(keys) == 1 else tuple(row[key] for key in keys) for row in rows]


def need_x86() -> None:
    if platform.machine() != "x86_64":
        raise Skip("libpfm4 has Intel's and AMD's tables only on x86")


@dataclass
class Machine:
    """What pmuctl is told to look at."""

    root: Path | None = None
    dtb: Path | None = None
    environment: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # of the last command

    def run(self, *words: str, status: int = 0) -> "subprocess.CompletedProcess[str]":
        command = [os.environ["PMUCTL"], *words]
        command += ["--sysroot", str(self.root)] if self.root else []
        command += ["--dtb", str(self.dtb)] if self.dtb else []
        done = subprocess.run(command, capture_output=True, text=True, check=False,
                              env={**os.environ, "PMUD_EVENTS_DIR": "", "PMUD_TABLES_DIR": "",
                                   **self.environment})
        same(done.returncode, status, f"status of {command!s:.300} ({done.stderr})")
        self.warnings = [line for line in done.stderr.splitlines() if "warning: " in line]
        return done

    def rows(self, *words: str) -> list[Row]:
        rows: list[Row] = json.loads(self.run(*words, "--json").stdout)
        return rows

    def pmus(self) -> dict[str, Row]:
        return {row["name"]: row for row in self.rows("pmus")}

    def encode(self, *lists: str) -> list[Row]:
        return self.rows("encode", *lists)

    def configs(self, *lists: str) -> list[int]:
        return [int(config, 16) for config in pick(self.encode(*lists), "config")]

    def refuses(self, text: str, *parts: str, status: int = USAGE) -> str:
        done = self.run("encode", text, status=status)
        same(done.stdout, "", text)
        says(done.stderr, *parts)
        return done.stderr


def machine(*layers: Files, dtb: Path | None = None) -> Machine:
    """A root with these files, the later layers on top. A text of "-> TARGET" makes a link."""
    root = scratch()
    (root / "sys").mkdir()
    for name, text in {name: text for layer in layers for name, text in layer.items()}.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("-> "):
            path.symlink_to(text[3:])
        else:
            path.write_text(text + "\n")
    return Machine(root, dtb)


def compile_tree(source: str) -> Path:
    path = scratch() / "tree.dtb"
    subprocess.run(["dtc", "-q", "-O", "dtb", "-o", path], input=source, text=True, check=True)
    return path


def capture_file(name: str) -> Path:
    folder = os.environ.get("PMUD_CAPTURES")
    if not folder:
        raise Skip("PMUD_CAPTURES names no captures of other machines")
    return Path(folder) / name


def tables() -> Path:
    folder = os.environ.get("PMUD_TEST_TABLES")
    if not folder:
        raise Skip("PMUD_TEST_TABLES names no tables; ./run events prints their folder")
    return Path(folder)


def unpack_captures(archive: str) -> list[Path]:
    folder = scratch()
    subprocess.run(["tar", "-xf", capture_file(archive + ".tar.gz"), "-C", folder], check=True)
    return sorted(folder.iterdir())


def capture(name: str) -> Machine:
    return Machine(unpack_captures(name)[0])


def main(names: Mapping[str, Any]) -> NoReturn:
    """Runs the tests whose names hold every word of the command line. What a test returns is shown."""
    tests: dict[str, Callable[[], str | None]] = {
        name[5:].replace("_", " "): test for name, test in names.items()
        if name.startswith("test_") and all(word in name for word in sys.argv[1:])
    }
    failed = False
    print(f"1..{len(tests)}")
    for number, (name, test) in enumerate(tests.items(), 1):
        try:
            note = test()
            print(f"ok {number} - {name}" + (f" ({note})" if note else ""))
        except Skip as reason:
            print(f"ok {number} - {name} # SKIP {reason}")
        except Exception:
            failed = True
            print(f"not ok {number} - {name}")
            for line in traceback.format_exc().splitlines():
                print("#", line)
        sys.stdout.flush()
    sys.exit(failed)
