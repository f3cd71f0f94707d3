"""Compares encodings with perf's. It prints each attr before it opens it, and so needs no hardware."""
import os
import random
import re
import subprocess
from pathlib import Path

from harness import PMUS, Machine, capture, machine, main, need_x86, same
from machines import SERVER

Encoding = tuple[int, int, int, int]
TRACERS = {"intel_pt", "intel_bts", "kprobe", "uprobe"}
BATCH = 50


def ask_perf(root: Path, events: list[str], **environment: str) -> list[Encoding]:
    """Stops at the first event that the kernel refuses in a way that perf takes as fatal."""
    output = subprocess.run(
        ["perf", "stat", "-vv", *(word for event in events for word in ("-e", event)), "true"],
        env={**os.environ, "SYSFS_PATH": str(root / "sys"), "LC_ALL": "C", **environment},
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", check=False,
    ).stdout
    found: list[Encoding] = []
    for attr in re.findall(r"^perf_event_attr:\n((?:  .*\n)*)", output, re.M):
        values = dict(re.findall(r"\b(type|config[12]?)(?: \})? +(\w+)", attr))
        kind, config, config1, config2 = (int(values.get(key, "0"), 0)
                                          for key in ("type", "config", "config1", "config2"))
        found.append((kind, config, config1, config2))
    if not found:
        raise AssertionError(f"perf shows no attr for {events}: {output}")
    return found


def compare(target: Machine, events: list[str], **environment: str) -> None:
    assert target.root
    ours = [(row["type"], int(row["config"], 16), int(row["config1"], 16), int(row["config2"], 16))
            for row in target.encode(*events)]
    same(len(ours), len(events), "rows")
    for start in range(0, len(events), BATCH):
        batch, encodings = events[start:start + BATCH], ours[start:start + BATCH]
        # perf reorders events and repeats its retries. If a batch differs, each event is asked alone.
        if set(ask_perf(target.root, batch, **environment)) != set(encodings):
            for event, encoding in zip(batch, encodings):
                same(encoding, ask_perf(target.root, [event], **environment)[0], event)


def pmus_of(target: Machine) -> list[Path]:
    assert target.root
    return [path for path in sorted((target.root / PMUS).iterdir()) if path.name not in TRACERS]


def out_of_reach(target: Machine) -> Machine:
    """Renumbers the PMUs, so that perf does not program this machine's with another's codes."""
    for pmu in pmus_of(target):
        (pmu / "type").write_text(f"{int((pmu / 'type').read_text()) + 100000}\n")
    return target


def every_alias(target: Machine) -> list[str]:
    return [f"{pmu.name}/{path.name}/" for pmu in pmus_of(target) for path in sorted(pmu.glob("events/*"))
            if path.suffix not in (".scale", ".unit", ".snapshot", ".per-pkg")]


def width(layout: str) -> int:
    spans = [span.split("-") for span in layout.split(":")[1].split(",")]
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def random_terms(target: Machine, count: int) -> list[str]:
    chance = random.Random(1)
    # One box of a family is enough: the others have the same fields.
    fields = {pmu.name: {path.name: width(path.read_text()) for path in sorted(pmu.glob("format/*"))}
              for pmu in pmus_of(target) if (pmu / "format").is_dir() and not re.search("_[1-9]$", pmu.name)}
    events = []
    for _ in range(count):
        name, widths = chance.choice(list(fields.items()))
        terms = []
        for field in chance.sample(list(widths), chance.randint(1, min(len(widths), 6))):
            value = chance.choice([0, 2**widths[field] - 1] + [chance.getrandbits(widths[field])] * 4)
            terms.append(chance.choice([field] + [f"{field}={value}", f"{field}={value:#x}"] * 4))
        events.append(f"{name}/{','.join(terms)}/")
    return events


def test_every_alias_of_a_real_server() -> str:
    target = out_of_reach(capture("intel-bdx-2s"))
    events = every_alias(target)
    assert len(events) > 50
    compare(target, events)
    return f"{len(events)} aliases"


def test_500_random_term_lists_on_a_real_server() -> None:
    target = out_of_reach(capture("intel-bdx-2s"))
    compare(target, random_terms(target, 500))


def test_every_alias_and_500_random_term_lists_on_a_made_up_server() -> None:
    target = out_of_reach(machine(SERVER))
    compare(target, every_alias(target) + random_terms(target, 500))


def test_every_generic_name() -> str:
    target = machine(SERVER)
    names = [row["name"] for row in target.rows("events")
             if row["source"] == "generic" and not re.match("ticks|interrupts|softirqs|PAPI_", row["name"])]
    assert len(names) > 50
    compare(target, names + ["r01c2", "cpu/r1a8/", "cpu/config=0x1234,config1=5,config2=6/"])
    return f"{len(names)} names"


def test_intel_names_as_in_perfs_own_tables() -> None:
    need_x86()
    compare(machine(SERVER), [
        "L2_RQSTS.MISS", "MEM_LOAD_UOPS_RETIRED.L3_MISS", "UOPS_ISSUED.STALL_CYCLES", "MACHINE_CLEARS.COUNT",
        "INST_RETIRED.ANY", "CPU_CLK_UNHALTED.THREAD", "CPU_CLK_UNHALTED.REF_TSC",
    ], PERF_CPUID="GenuineIntel-6-4F-1")


def test_a_term_replaces_that_of_the_alias_where_perf_ors_them() -> None:
    same(machine(SERVER).encode("cpu/mem-loads,ldlat=30/")[0]["config1"], "0x1e")


main(globals())
