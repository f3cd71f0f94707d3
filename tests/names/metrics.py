"""Metrics: their language, their names, and their values against a second evaluator.

That evaluator shares no code with pmud. Linux's metric.py has Python's own parser read a formula, and
value_of() walks the tree that it gives.
"""
import functools
import importlib
import json
import math
import operator
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Callable

from harness import (CPUS, EVENT_FILES, UNSUPPORTED, Files, Machine, Row, machine, main, pick, same, says,
                     tables)
from machines import AMD, HYBRID, INTEL, SERVER, TWO_SOCKETS, arm, pmu, x86

Leaf = Callable[[str, str], float]  # from a leaf's kind and name to its value

OPERATORS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "<": operator.lt, ">": operator.gt, "min": min,
    "max": max,
    "/": lambda a, b: a / b if b else math.nan, "d_ratio": lambda a, b: a / b if b else math.nan,
    "|": lambda a, b: bool(a or b), "^": lambda a, b: bool(a) != bool(b),
}
TOPDOWN = ["frontend_bound", "bad_speculation", "backend_bound", "retiring"]
TOPDOWN_REGISTER = {"slots": "event=0,umask=4"} | {
    "topdown-" + name: f"event=0,umask={0x80 + number}" for number, name in enumerate(
        ["retiring", "bad-spec", "fe-bound", "be-bound", "heavy-ops", "br-mispredict", "fetch-lat",
         "mem-bound"])}
ARM_EVENTS = {"cpu_cycles": 0x11, "br_mis_pred": 0x10, "op_retired": 0x3a, "op_spec": 0x3b,
              "stall_slot_backend": 0x3d, "stall_slot_frontend": 0x3e, "stall_slot": 0x3f}


def smt(active: int) -> Files:
    return {CPUS + "smt/active": str(active)}


def intel(model: int, aliases: Files | None = None) -> Files:
    return TWO_SOCKETS | x86("GenuineIntel", 6, model) | pmu("cpu", 4, INTEL, aliases)


def amd(family: int, model: int) -> Files:
    return TWO_SOCKETS | x86("AuthenticAMD", family, model) | pmu("cpu", 4, AMD)


def neoverse(midr: int, slots: int) -> Files:
    aliases = {name: f"event={code:#x}" for name, code in ARM_EVENTS.items()}
    return (TWO_SOCKETS | arm(midr) | {CPUS + "cpu0/regs/identification/midr_el1": f"{midr:#018x}"}
            | pmu("armv8_pmuv3_0", 8, {"event": "config:0-15"}, aliases, cpus="0-3",
                  **{"caps/slots": hex(slots)}))


def with_tables(*layers: Files) -> Machine:
    target = machine(*layers)
    target.environment = {"PMUD_TABLES_DIR": str(tables())}
    return target


def with_metrics(*entries: Row) -> Machine:
    return machine(SERVER, {EVENT_FILES + "own.json": json.dumps(entries)})


def listed(target: Machine) -> dict[str, Row]:
    return {row["name"]: row for row in target.rows("events", "--metrics")}


def draw(seed: int, name: str) -> int:
    """As in evaluate.c."""
    value = 2166136261
    for byte in (str(seed) + name.lower().replace(":", ".")).encode():
        value = (value ^ byte) * 16777619 & 0xffffffff
    return value >> 4 & 0xfffff if value >> 27 else 0


def evaluate(formulas: list[tuple[int, str]]) -> list[str]:
    lines = "".join(f"{seed} {text}\n" for seed, text in formulas)
    return subprocess.run([os.environ["EVALUATE"]], input=lines, capture_output=True, text=True,
                          check=True).stdout.splitlines()


def evaluate_metrics(target: Machine, seeds: range) -> dict[tuple[int, str, str], float]:
    """By seed, source and name."""
    done = subprocess.run([os.environ["EVALUATE"], str(target.root), *map(str, seeds)], capture_output=True,
                          text=True,
                          check=True, env={**os.environ, "PMUD_EVENTS_DIR": "", "PMUD_TABLES_DIR": "",
                                           **target.environment})
    rows = [line.split("\t") for line in done.stdout.splitlines()]
    return {(int(seed), source, name): float(value) for seed, source, name, value in rows}


@functools.cache
def tree_of(text: str) -> Any:
    sys.path.append(str(tables().parent))
    return importlib.import_module("metric").ParsePerfJson(text)


def value_of(tree: Any, leaf: Leaf) -> float:
    kind = type(tree).__name__
    if kind == "Constant":
        return float(tree.value)
    if kind == "Literal":
        return leaf("#", tree.value[1:])
    if kind == "Event":
        return leaf("", tree.name.replace("\\", "").replace("@", "/"))
    if kind == "Select":
        condition = value_of(tree.cond, leaf)
        branch = tree.true_val if condition else tree.false_val
        return math.nan if math.isnan(condition) else value_of(branch, leaf)
    if kind == "Function" and tree.rhs is None:
        return leaf(tree.fn, tree.lhs.name.replace("\\", "").replace("@", "/"))
    a, b = value_of(tree.lhs, leaf), value_of(tree.rhs, leaf)
    apply = OPERATORS[tree.fn if kind == "Function" else tree.operator]
    return math.nan if math.isnan(a + b) else float(apply(a, b))


def agree(got: float, wanted: float, what: object) -> None:
    if not (math.isnan(got) and math.isnan(wanted) or math.isclose(got, wanted, rel_tol=1e-9, abs_tol=1e-12)):
        same(got, wanted, what)


def metrics_in(folder: Path, pattern: str) -> list[Row]:
    files = [path.read_text() for path in sorted(folder.glob(pattern))]
    return [entry for text in files if "MetricExpr" in text for entry in json.loads(text)
            if "MetricExpr" in entry]


def test_every_formula_of_the_tables_parses_and_agrees() -> str:
    texts = [entry["MetricExpr"] for entry in metrics_in(tables(), "**/*.json")]
    distinct = sorted(set(texts))
    seeds = random.Random(1)
    trials = [(seeds.getrandbits(32), text) for text in distinct]
    results = evaluate(trials)
    same([result for result in results if ":" in result], [])
    for (seed, text), result in zip(trials, results, strict=True):
        agree(float(result), value_of(tree_of(text), lambda kind, name: draw(seed, name) % (
            7 if kind == "source_count" else 2 if kind else 1 << 20)), (seed, text))
    numbers = sum(not math.isnan(float(result)) for result in results)
    assert numbers >= 1000, numbers
    return f"{len(texts)} formulas, {len(distinct)} distinct, {numbers} with a value"


def compare_table(target: Machine, folder: str, constants: dict[str, float]) -> int:
    """With references followed, constants taken from the machine, and ScaleUnit applied."""
    entries = {entry["MetricName"].lower(): entry for entry in metrics_in(tables() / folder, "*.json")}
    inputs = {name: row["events"] for name, row in listed(target).items()}
    values = {key: value for key, value in evaluate_metrics(target, range(3)).items() if key[1] == "vendor"}

    for (seed, _, metric), value in values.items():
        def count(name: str) -> float:
            return draw(seed, next(event for event in inputs[metric]
                                   if re.fullmatch(re.escape(name) + "(:?uk)?", event, re.IGNORECASE)))

        def leaf(kind: str, name: str) -> float:
            if kind:
                return constants[name.lower()] if kind == "#" else 0
            if name.lower() in entries:
                return value_of(tree_of(entries[name.lower()]["MetricExpr"]), leaf)
            if name == "duration_time":
                return count("ticks") * 1e-9
            return count("task-clock") * 2.5 if name.lower() in ("tsc", "msr/tsc/") else count(name)

        entry = entries[metric.lower()]
        scale = re.match(r"[0-9.]+(e-?[0-9]+)?", entry.get("ScaleUnit", "1"), re.IGNORECASE)
        assert scale
        agree(value, value_of(tree_of(entry["MetricExpr"]), leaf) * float(scale[0]), (folder, seed, metric))
    assert len(values) >= 100, (folder, len(values))
    return len(values)


def test_whole_metrics_agree_on_made_up_machines() -> str:
    common = {"num_packages": 2, "num_dies": 3, "num_cpus_online": 4, "has_pmem": 0, "system_tsc_freq": 2.5e9}
    on, off = common | {"smt_on": 1, "core_wide": 0}, common | {"smt_on": 0, "core_wide": 1}
    total = compare_table(with_tables(intel(0x8f, TOPDOWN_REGISTER), smt(1)), "x86/sapphirerapids", on)
    total += compare_table(with_tables(intel(0x5e), smt(0)), "x86/skylake", off)
    total += compare_table(with_tables(amd(25, 0x11)), "x86/amdzen4", on)
    return f"{total} values"


def test_operators_bind_as_in_perf() -> None:
    cases = {
        "1 + 2 * 3": 7, "8 - 3 - 2": 3, "8 / 4 / 2": 1, "-2 * -3": 6, "7.9 % 4.5": 3, "2 * 3 % 4": 2,
        "1 + 1 < 3": 1, "1 | 1 ^ 1": 1, "1 ^ 1 & 0": 1, "0 & 1 < 2": 0, "2 & 4": 1, "!0 + 1": 2,
        "1 if 0 else 2 if 0 else 3": 3, "1 + 1 if 1 else 5 + 5": 2, "1 if 1 else 1 / 0": 1,
        "min(1, 2) + max(1, 2)": 3, "d_ratio(1, 4)": .25, ".5e1 + 1e-1 + 2.": 7.1,
    }
    same(dict(zip(cases, map(float, evaluate([(0, text) for text in cases])))), cases)


def test_a_zero_divisor_is_never_a_number() -> None:
    for bad in "1 / 0", "d_ratio(1, 0)", "1 % .5", "1e300 % 2", "1e308 * 10", "a / (a - a)":
        uses = [form.format(bad) for form in (
            "{}", "0 * ({})", "min({}, 1)", "max(1, {})", "({}) > 0", "!({})", "1 | ({})",
            "1 if ({}) else 2")]
        same([math.isnan(float(result)) for result in evaluate([(0, use) for use in uses])],
             [True] * len(uses), bad)


def test_a_bad_formula_is_refused_with_its_place() -> None:
    cases = {
        "": "a value is missing at the end", "a +* b": "a value is missing at column 4",
        "(a": '")" is missing', "a b": "unexpected text at column 3", "a if b": '"else" is missing',
        "min(a)": "second value is missing", "has_event(1 + 2)": '")" is missing',
        "# + 1": "a name is missing", "1e999": "too big", "a\x1b": "\\x1b",
    }
    for result, wanted in zip(evaluate([(0, text) for text in cases]), cases.values(), strict=True):
        says(result, "bad-formula: ", wanted)


def test_each_limit_holds_exactly() -> None:
    def sum_of(count: int) -> str:
        return "+".join("1" * count)

    for fits, too_much, wanted in [
        ("(" * 64 + "1" + ")" * 64, "(" * 65 + "1" + ")" * 65, "nested more than 64"),
        ("-" * 64 + "1", "-" * 65 + "1", "nested more than 64"),
        ("1".ljust(4095), "1".ljust(4096), "longer than 4096 bytes"),  # with its line break
        ("a" * 255, "a" * 256, "more than 255 bytes"),
        (sum_of(512), sum_of(513), "chains more than 512"),
    ]:
        good, bad = evaluate([(0, fits), (0, too_much)])
        float(good)
        says(bad, "too-long: ", wanted)


def test_a_broken_metric_costs_only_itself() -> None:
    def metric(name: str, text: str) -> Row:
        return {"MetricName": name, "MetricExpr": text}

    target = with_metrics(
        metric("good", "ipc * 2"), metric("typo", "cycles +"), metric("egg", "hen"), metric("hen", "egg"),
        metric("odd", "#moon"), metric("lacking", "cycles / nothing"),
        metric("made_up", "x if has_event(x) else 0"),
        metric("smuggler", "cycles\\,instructions"), metric("unscaled", "cycles") | {"ScaleUnit": "MB"},
        *(metric(f"twice{n}", f"twice{n + 1} + twice{n + 1}") for n in range(40)),
        metric("twice40", "cycles"),
        metric("wide", "+".join(f"r{n:x}0" for n in range(1, 130))))
    rows = listed(target)
    says(target.warnings[0], "unscaled", "ScaleUnit")
    same((rows["good"]["events"], rows["twice9"]["events"]), (["instructions", "cycles"], ["cycles"]))
    for name, wanted in {"typo": "a value is missing", "egg": "refer to each other",
                         "odd": "no constant #moon",
                         "lacking": 'no event "nothing"', "made_up": 'no event "x"',
                         "smuggler": "not one event",
                         "twice8": "more than 32 metrics deep", "wide": "more than 128 events"}.items():
        same(rows[name]["available"], False, name)
        says(rows[name]["because"], wanted)
    target.refuses("lacking", "lacking is unavailable", status=UNSUPPORTED)


def test_a_metrics_name_stands_for_its_events() -> None:
    def events(text: str) -> list[Any]:
        return pick(target.encode(text), "event", "modes")

    target = with_metrics({"MetricName": "kernel_share", "MetricExpr": "cycles:k / cycles"},
                          {"MetricName": "many", "MetricExpr": "+".join(f"r{n:x}0" for n in range(1, 21))})
    same(events("IPC"), [("instructions", "u"), ("cycles", "u")])
    same(events("cpu-cycles,ipc,branch-mpki"),
         [("cpu-cycles", "u"), ("instructions", "u"), ("branch-misses", "u")])
    same(events("ipc:k"), [("instructions:k", "k"), ("cycles:k", "k")])
    same(events("{ipc}:uk"), events("ipc:uk"))
    same(events("kernel_share"), [("cycles:k", "k"), ("cycles:uk", "uk")])
    same(len(events("auto,ipc")), len(events("auto")))
    same(pick(target.encode("memory_read_bandwidth"), "event"), ["mem-read", "mem-read", "ticks"])
    target.refuses("many", "many stands for 20 events", "at most 16")
    target.refuses("kernel_share:k", "chooses the modes itself")
    for text in "ipc:c=1", "ipc/cmask=1/":
        target.refuses(text, "is a metric, and takes no terms")


def test_the_users_metric_goes_before_ours_and_ours_before_the_vendors() -> None:
    same(listed(with_metrics({"MetricName": "ipc", "MetricExpr": "r1 / r2"}))["ipc"]["events"], ["r1", "r2"])
    zen = with_tables(amd(25, 0x11))
    same(pick(zen.encode("retiring"), "event"), ["ex_ret_ops", "cycles"])
    says(" ".join(pick(zen.encode("PipelineL1"), "event")), "ls_not_halted_cyc")
    server = with_tables(intel(0x8f, TOPDOWN_REGISTER), pmu("power", 9, {"event": "config:0-7"},
                                                            {"energy-pkg": "event=2"}, cpumask="0"))
    same(pick(server.encode("power"), "event"), ["power/energy-pkg/", "ticks"])
    says(" ".join(pick(server.encode("Power"), "event")), "CPU_CLK_UNHALTED.REF_TSC")


def test_each_kind_of_core_has_its_own_vendor_metrics() -> None:
    target = with_tables(HYBRID)
    same(set(pick(target.encode("tma_info_thread_ipc"), "pmu")), {"cpu_core"})
    same(set(pick(target.encode("cpu_atom/tma_retiring/"), "pmu")), {"cpu_atom"})
    assert {"tma_retiring", "cpu_atom/tma_retiring/"} <= listed(target).keys()
    target.refuses("cpu_atom/ipc/", "one metric for all kinds of core")


def test_topdown_has_the_manuals_codes_with_no_tables() -> None:
    def codes(*layers: Files) -> set[int]:
        return set(machine(*layers).configs("topdown"))

    same(codes(intel(0x8f, TOPDOWN_REGISTER)), {0x19c, 0x10ad, 0x1a4, 0x2a4, 0x2c2})
    same(codes(intel(0xad)), {0x19c, 0x10ad, 0x1a4, 0x2a4, 0x2c2})
    same(codes(HYBRID), {0x19c, 0x4a4, 0x2a4, 0x2c2, 0x71, 0x73, 0x74, 0xc2})
    same(codes(HYBRID, x86("GenuineIntel", 6, 0xaa)), {0x19c, 0x4a4, 0x2a4, 0x2c2, 0x71, 0x73, 0x74, 0x72})
    for zen in amd(25, 0x11), amd(25, 0x61), amd(26, 0x02):
        same(codes(zen), {0x1000001a0, 0x100001ea0, 0x7aa, 0xc1, 0})
    for other in amd(25, 0x21), amd(25, 0x01), intel(0x1a), neoverse(0x410fd0c0, 0):
        machine(other).refuses("topdown", "no formulas for it on this processor", status=UNSUPPORTED)


def test_topdown_has_each_kinds_own_codes_on_newer_cores() -> None:
    def codes(*layers: Files) -> dict[str, list[int]]:
        rows = machine(*layers).encode("topdown")
        return {name: [int(row["config"], 16) for row in rows if row["pmu"] == name]
                for name in pick(rows, "pmu")}

    # Each in the order of front end, bad speculation, back end and retiring.
    big = [0x19c, 0x4a4, 0x2a4, 0x2c2]
    crestmont, skymont = [0x71, 0x73, 0x74, 0x72], [0x19c, 0x73, 0x2a4, 0x2c2]
    for model in 0xbd, 0xc5, 0xc6, 0xcc, 0xd5, 0xe5:
        same(codes(HYBRID, x86("GenuineIntel", 6, model)), {"cpu_core": big, "cpu_atom": skymont}, model)
    same(codes(HYBRID, x86("GenuineIntel", 6, 0xb5)), {"cpu_core": big, "cpu_atom": crestmont})
    same(codes(HYBRID, x86("GenuineIntel", 6, 0xc5), pmu("cpu_atom", 108, INTEL, cpus="2"),
               pmu("cpu_lowpower", 109, INTEL, cpus="3")),
         {"cpu_core": big, "cpu_atom": skymont, "cpu_lowpower": crestmont})
    same(codes(intel(0xdd)), {"cpu": skymont})


def own_values(base: Files, events: list[Row], formulas: dict[str, str], *target: str) -> dict[str, float]:
    """The values of those formulas that are available on the machine, with the counts of seed 1."""
    entries = events + [{"MetricName": name, "MetricExpr": text} for name, text in formulas.items()]
    root = machine(base, {EVENT_FILES + "own.json": json.dumps(entries)}).root
    lines = subprocess.run([os.environ["EVALUATE"], *target, str(root), "1"], capture_output=True, text=True,
                           check=True,
                           env={**os.environ, "PMUD_EVENTS_DIR": "", "PMUD_TABLES_DIR": ""}).stdout
    rows = [line.split("\t") for line in lines.splitlines()]
    return {name: float(value) for _, _, name, value in rows if name in formulas}


def test_target_cpu_and_aggr_nr_follow_what_is_counted() -> None:
    formulas = {"clock": r"software@cpu\-clock\,name\=cpu\-clock@ if #target_cpu else task\-clock",
                "boxes": "aggr_nr(cas_count_read)", "cores": "aggr_nr(cycles)",
                "os": r"aggr_nr(page\-faults)"}
    same(own_values(SERVER, [], formulas), {"clock": draw(1, "task-clock"), "boxes": 4, "cores": 1, "os": 1})
    same(own_values(SERVER, [], formulas, "--sockets"),
         {"clock": draw(1, "cpu-clock"), "boxes": 4, "cores": 4, "os": 4})


def test_the_tsc_of_one_kind_of_core_leaves_the_others_out() -> None:
    chip = HYBRID | pmu("cpu_core", 4, INTEL, cpus="0") | pmu("cpu_atom", 108, INTEL, cpus="1-3")
    formulas = {"big": r"msr@tsc\,cpu\=cpu_core@", "small": r"msr@tsc\,cpu=cpu_atom@",
                "absent": r"msr@tsc\,cpu=cpu_lowpower@"}
    same(own_values(chip, [], formulas),
         {"big": draw(1, "cpu_core/ref-cycles/"), "small": draw(1, "cpu_atom/ref-cycles/")})
    same(own_values(chip, [], formulas, "--sockets"),
         {"big": 2.5 * draw(1, "ticks"), "small": 7.5 * draw(1, "ticks")})


def test_a_latency_is_the_tables_mean_or_unavailable() -> None:
    def event(name: str, kind: str, **more: Any) -> Row:
        return {"EventName": name, "EventCode": "0xd0", "Unit": kind, **more}

    events = [event("LOADS", "cpu_core", RetirementLatencyMean=40.5),
              event("LOADS", "cpu_atom", RetirementLatencyMean="7"),
              event("SPLITS", "cpu_core", RetirementLatencyMean=9),
              event("STORES", "cpu_core"), event("LOCKS", "cpu_core", RetirementLatencyMean="long")]
    formulas = {"big": "cpu_core@LOADS@R", "small": "cpu_atom@LOADS@R", "either": "LOADS:R",
                "bare": "SPLITS:R", "none": "STORES:R", "bad": "LOCKS:R", "counted": "LOCKS"}
    same(own_values(HYBRID, events, formulas),
         {"big": 40.5, "small": 7, "bare": 9, "counted": draw(1, "LOCKS")})


def test_off_module_events_take_either_name_of_their_field() -> None:
    entries = [{"EventName": f"OMR.N{n}", "EventCode": "0x2a", "UMask": str(1 << n),
                "MSRIndex": hex(0x3e0 + n), "MSRValue": "0xff03f000000002"} for n in range(4)]
    plain = TWO_SOCKETS | x86("GenuineIntel", 19, 1) | {EVENT_FILES + "own.json": json.dumps(entries)}
    for field in "offmodule_rsp", "offcore_rsp":
        target = machine(plain, pmu("cpu", 4, AMD | {field: "config1:0-63"}))
        same(pick(target.encode("OMR.N0,OMR.N1,OMR.N2,OMR.N3"), "config", "config1"),
             [(hex(0x2a | 0x100 << n), "0xff03f000000002") for n in range(4)], field)
    machine(plain, pmu("cpu", 4, AMD)).refuses("OMR.N0", "needs the field offmodule_rsp", status=UNSUPPORTED)


def test_topdown_fits_a_lease_on_every_family() -> None:
    for model in 0x2a, 0x3e, 0x3f, 0x4f, 0x55, 0x6a, 0x8c, 0x86, 0xbe, 0xaf, 0xcf:
        assert 4 <= len(with_tables(intel(model), smt(0)).encode("topdown")) <= 6, model


def vendor_topdown(target: Machine, folder: str, prefix: str, spellings: dict[str, str],
                   facts: dict[str, float]) -> None:
    """Ours against the vendor's, from the same counts. `spellings` has our names for their events."""
    entries = {entry.get("MetricName", entry.get("ArchStdEvent")): entry
               for part in (Path(folder).parts[0], folder) for entry in metrics_in(tables() / part, "*.json")}
    values = evaluate_metrics(target, range(20))
    for seed in range(20):
        def leaf(kind: str, name: str) -> float:
            if kind:
                return facts[name.lower()]
            if name in entries:
                return value_of(tree_of(entries[name]["MetricExpr"]), leaf)
            return value_of(tree_of(spellings.get(name.lower(), name.replace("-", "\\-"))),
                            lambda _, own: draw(seed, own))

        for name in TOPDOWN:
            wanted = leaf("", prefix + name) * (1 if folder.startswith("arm") else 100)
            agree(values[seed, "file", name], wanted, (folder, name, seed))


def test_topdown_agrees_with_the_vendors_formulas() -> None:
    slots = {"topdown.slots": "+".join(name.replace("-", "\\-") for name in list(TOPDOWN_REGISTER)[1:5])}
    vendor_topdown(with_tables(intel(0x8f, TOPDOWN_REGISTER)), "x86/sapphirerapids", "tma_", slots, {})
    vendor_topdown(with_tables(intel(0x7e, TOPDOWN_REGISTER)), "x86/icelake", "tma_", slots, {})
    vendor_topdown(with_tables(intel(0x4f), smt(0)), "x86/broadwellx", "tma_",
                   {"cpu_clk_unhalted.thread": "cycles"}, {"smt_on": 0, "core_wide": 1})
    vendor_topdown(with_tables(amd(25, 0x11)), "x86/amdzen4", "", {"ls_not_halted_cyc": "cycles"}, {})
    vendor_topdown(with_tables(amd(26, 0x02)), "x86/amdzen5", "", {"ls_not_halted_cyc": "cycles"}, {})
    spellings = {"cpu_cycles": "cycles", "stall_slot": "stall_slot_frontend + stall_slot_backend"}
    for midr, folder, width, is_n2, is_r0p3 in [
        (0x411fd401, "v1", 8, 0, 0), (0x410fd490, "n2-v2", 5, 1, 0), (0x410fd493, "n2-v2", 5, 1, 1),
        (0x410fd4f1, "n2-v2", 8, 0, 0),
    ]:
        vendor_topdown(with_tables(neoverse(midr, width)), "arm64/arm/neoverse-" + folder, "", spellings,
                       {"slots": width, "0x410fd490": is_n2, "0x410fd493": is_r0p3})


main(globals())
