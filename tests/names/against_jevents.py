"""The vendors' tables, against the script with which Linux builds them into perf.

jevents.py gives each event's terms, and this file lays them into the made-up PMU's fields by itself.
"""
import functools
import importlib
import json
import re
import sys
from collections import Counter, defaultdict
from typing import Any, Iterator

from harness import Files, Machine, machine, main, same, tables
from machines import AMD, BOX_FORMATS, INTEL, TWO_SOCKETS, arm, pmu, x86

Code = tuple[int, int, int]
Formats = dict[str, Files]  # by PMU

WIDE_BOX = BOX_FORMATS | {"umask": "config:8-15,32-55", "inv": "config:23"}
NARROW_BOX = BOX_FORMATS | {"inv": "config:23"}
# The boxes and fields of Linux 6.12's drivers.
SAPPHIRE_RAPIDS: Formats = {
    "uncore_cha_0": WIDE_BOX | {"umask": "config:8-15,32-63",
                                "tid_en": "config:16", "filter_tid": "config1:0-9"},
    "uncore_iio_0": NARROW_BOX | {"thresh": "config:24-35",
                                  "ch_mask": "config:36-47", "fc_mask": "config:48-50"},
    "uncore_iio_free_running_0": {"event": "config:0-7", "umask": "config:8-15"},
    "uncore_pcu_0": NARROW_BOX,
    "uncore_cxlcm_0": NARROW_BOX,
    "uncore_cxldp_0": NARROW_BOX,
} | {f"uncore_{name}_0": WIDE_BOX
     for name in ("imc", "irp", "m2hbm", "m2m", "m2pcie", "m3upi", "mchbm", "mdf", "ubox", "upi")}
ZEN_4: Formats = {
    "amd_df": {"event": "config:0-7,32-37", "umask": "config:8-15,24-27"},
    "amd_l3": {"event": "config:0-7", "umask": "config:8-15", "coreid": "config:42-44",
               "enallslices": "config:46", "enallcores": "config:47", "sliceid": "config:48-50",
               "threadmask": "config:56-57"},
    "amd_umc_0": {"event": "config:0-7", "rdwrmask": "config:8-9"},
}

# Where jevents.py has a code that pmud replaces on purpose; docs/events.md says so.
CORRECTED = {
    ("inst_retired.prec_dist", 0x100): 0xc0,
    ("topdown_fe_bound.all", 0x600): 0x19c,
    ("topdown_retiring.all", 0x700): 0x2c2,
}
ATOM_CORRECTED = {("cpu_clk_unhalted.ref", 0x300): 0x13c}
ATOMS = r"goldmont.*|elkhartlake|snowridgex|silvermont|knightslanding"
# IBM Z has an event of this name, which the generic one goes before.
GENERIC = "instructions"
# The only refusals that are right, each with the names that it may meet.
REFUSALS = {
    "only-sampled": r"mem_\w+_retired\.(load_latency|latency_above|precise_store|store_sample).*",
    "any-thread": r".*",
    "bad-syntax": r"offcore_response",
}


@functools.cache
def jevents(architecture: str) -> Any:
    sys.path.append(str(tables().parent))
    module = importlib.import_module("jevents")
    module.preprocess_arch_std_files(str(tables() / architecture))
    return module


@functools.cache
def table(architecture: str, folder: str) -> list[Any]:
    """Without their formulas, which jevents.py takes long to parse."""
    events = [jevents(architecture).JsonEvent({key: text for key, text in entry.items()
                                              if key != "MetricExpr"})
              for path in sorted((tables() / architecture / folder).glob("*.json"))
              if path.name != "metricgroups.json" for entry in json.loads(path.read_text())]
    return [event for event in events if event.name]


@functools.cache
def bits_of(field: str) -> tuple[int, list[int]]:
    word, ranges = field.split(":")
    ends = [[int(end) for end in part.split("-")] for part in ranges.split(",")]
    return int(word[6:] or 0), [bit for pair in ends for bit in range(pair[0], pair[-1] + 1)]


def lay(terms: str, formats: Files) -> tuple[Code, bool]:
    """The config words, and whether every value fitted its field."""
    words, fitted = [0, 0, 0], True
    for name, text in (term.split("=") for term in terms.split(",")):
        value = 0 if text == "None" else int(text, 0)
        if name != "period" and value:
            word, bits = bits_of(f"{name}:0-63" if name.startswith("config") else formats[name])
            words[word] |= sum(1 << bit for place, bit in enumerate(bits) if value >> place & 1)
            fitted &= not value >> len(bits)
    return (words[0], words[1], words[2]), fitted


def made_up(cpu: Files, formats: Formats, **others: str) -> Machine:
    places = {"cpu_core": {"cpus": "0-1"}, "cpu_atom": {"cpus": "2-3"}}
    target = machine(TWO_SOCKETS, cpu, *(
        pmu(name, 4 if name in ("cpu", "cpu_core") else 20 + number, fields, None,
            **places.get(name, others))
        for number, (name, fields) in enumerate(formats.items())))
    target.environment = {"PMUD_TABLES_DIR": str(tables())}
    return target


def compare(target: Machine, formats: Formats, events: list[tuple[str, Any]],
            corrected: dict[tuple[str, int], int]) -> Counter[str]:
    """Each event, with the name of its PMU. Two runs of pmuctl serve them all."""
    listed = {(row["pmu"], row["name"].strip("/").split("/")[-1].lower()): row
              for row in target.rows("events") if row["source"] == "file"}
    same(target.warnings, [])
    totals: Counter[str] = Counter()
    rows = {(name, event.name): listed[re.sub(r"_\d+$", "", name), event.name] for name, event in events}
    for name, event in events:
        row = rows[name, event.name]
        if not row["available"]:
            assert re.fullmatch(REFUSALS.get(row["reason"], ""), event.name), row
            same(row["reason"] == "any-thread", "any=1" in event.event, row)
    wanted = sorted({name for (_, name), row in rows.items() if row["reason"] != "bad-syntax"})
    got = {(row["pmu"], row["event"]): tuple(int(row[key], 16) for key in ("config", "config1", "config2"))
           for row in target.encode(*wanted)}
    wrong = []
    for name, event in events:
        reason = rows[name, event.name]["reason"]
        code, fitted = lay(event.event, formats[name])
        better = (corrected.get((event.name, code[0]), code[0]), *code[1:])
        if not fitted:
            # Only an IIO event's unit mask may be too wide, by repeating the event's other fields.
            widened = {**formats[name], "umask": "config:8-15,32-63"}
            same(lay(event.event, widened), (code, True), event.event)
        if reason != "bad-syntax" and got.get((name, event.name)) != better:
            wrong.append((event.name, event.event, got.get((name, event.name))))
        outcome = "corrected" if better != code else "same" if fitted else "same, too wide for perf"
        totals[reason or outcome] += 1
    same(wrong, [], target.root)
    return totals


def mapfile(architecture: str) -> Iterator[tuple[str, str]]:
    for line in (tables() / architecture / "mapfile.csv").read_text().splitlines():
        if line and not line.startswith(("#", "Family-model")):
            yield line.split(",")[0], line.split(",")[2]


def example_of(expression: str) -> str:
    """A text that a mapfile's expression matches."""
    text = expression.replace("[[:xdigit:]]{4}", "0100").replace("[[:xdigit:]]+", "0")
    text = re.sub(r"\[(.)[^]]*\]", r"\1", text)
    return re.sub(r"\(([^|)]*)[^)]*\)", r"\1", text)


def x86_cpus() -> dict[str, list[Files]]:
    """Every model that the mapfile knows, by its table. Skylake's servers differ by their stepping."""
    lines = [(re.compile(expression.replace("[:xdigit:]", "0-9A-F") + "(-.*)?"), folder)
             for expression, folder in mapfile("x86")]
    found: dict[str, list[Files]] = defaultdict(list)
    for vendor, family in ("GenuineIntel", 6), *(("AuthenticAMD", number) for number in range(23, 32)):
        for model, stepping in [(number, 1) for number in range(256)] + [(0x55, 7)]:
            folders = [folder for expression, folder in lines
                       if expression.fullmatch(f"{vendor}-{family}-{model:X}-{stepping:X}")]
            if folders:
                found[folders[0]].append(x86(vendor, family, model, stepping))
    same(set(found), {folder for _, folder in lines})
    return dict(found)


def compare_cores(architecture: str, folder: str, cpu: Files, formats: Formats) -> Counter[str]:
    events = [(name, event) for event in table(architecture, folder) for name in formats
              if event.pmu in ("default_core", name) and event.name != GENERIC]
    assert events, folder
    corrected = CORRECTED | (ATOM_CORRECTED if re.fullmatch(ATOMS, folder) else {})
    return compare(made_up(cpu, formats), formats, events, corrected)


def summary(totals: list[Counter[str]]) -> str:
    total: Counter[str] = sum(totals, Counter())
    return f"{len(totals)} CPUs, {total.total()} events: " + "; ".join(
        f"{count} {outcome}" for outcome, count in total.most_common())


def x86_vendor(prefix: str) -> str:
    totals = []
    for folder, cpus in x86_cpus().items():
        if folder.startswith("amd") != (prefix == "amd"):
            continue
        hybrid = any(event.pmu == "cpu_atom" for event in table("x86", folder))
        formats: Formats = {name: AMD if prefix == "amd" else INTEL
                            for name in (("cpu_core", "cpu_atom") if hybrid else ("cpu",))}
        totals.append(compare_cores("x86", folder, cpus[0], formats))
        # The other models get the same table, but pmud's own files and libpfm4 may tell them apart.
        for cpu in cpus[1:][-1:] if prefix == "amd" else cpus[1:]:
            compare_cores("x86", folder, cpu, formats)
    return summary(totals)


def test_intel_cores() -> str:
    return x86_vendor("intel")


def test_amd_cores() -> str:
    return x86_vendor("amd")


def test_arm_cores() -> str:
    return summary([compare_cores("arm64", folder, arm(int(midr, 16)),
                                  {"armv8_pmuv3_0": {"event": "config:0-15"}})
                    for midr, folder in mapfile("arm64")])


def test_power_cores() -> str:
    def cpuinfo(pvr: str) -> Files:
        return {"proc/cpuinfo": f"processor\t: 0\nrevision\t: 1.0 (pvr {pvr[2:6]} {pvr[6:]})"}

    return summary([compare_cores("powerpc", folder, cpuinfo(example_of(pvr)),
                                  {"cpu": {"event": "config:0-59"}})
                    for pvr, folder in mapfile("powerpc")])


def test_riscv_cores() -> str:
    def cpuinfo(numbers: str) -> Files:
        vendor, design, version = numbers.split("-")
        return {"proc/cpuinfo": f"processor: 0\nmvendorid: {vendor}\nmarchid: {design}\nmimpid: {version}"}

    formats: Formats = {"cpu": {"event": "config:0-47", "firmware": "config:63"}}
    return summary([compare_cores("riscv", folder, cpuinfo(example_of(numbers)), formats)
                    for numbers, folder in mapfile("riscv")])


def test_ibm_z_cores() -> str:
    def files(expression: str) -> Files:
        version = "3.6" if r"3\.6" in expression else "3.5"
        return {"proc/sysinfo": f"Manufacturer:  IBM\nType:          {example_of(expression)[5:9]}",
                "proc/service_levels": f"CPU-MF: Counter facility: version={version} authorization=002f"}

    return summary([compare_cores("s390", folder, files(expression), {"cpum_cf": {"event": "config:0-63"}})
                    for expression, folder in mapfile("s390")])


def compare_boxes(folder: str, cpu: Files, formats: Formats) -> str:
    boxes = {re.sub(r"_\d+$", "", name): name for name in formats}
    events = [(boxes[event.pmu], event) for event in table("x86", folder) if event.pmu != "default_core"]
    return summary([compare(made_up(cpu, formats, cpumask="0,2"), formats, events, {})])


def test_sapphire_rapids_uncore() -> str:
    return compare_boxes("sapphirerapids", x86("GenuineIntel", 6, 0x8f), SAPPHIRE_RAPIDS)


def test_zen_4_uncore() -> str:
    return compare_boxes("amdzen4", x86("AuthenticAMD", 25, 0x11), ZEN_4)


def test_arm_system_pmus() -> str:
    chips = {"arm/cmn": ("arm_cmn_0", "43602"), "freescale/imx8mm": ("imx8_ddr", "i.MX8MM"),
             "thead/yitian710": ("ali_drw_21000", "ali_drw_pmu")}
    totals = []
    for folder, (name, identifier) in chips.items():
        formats: Formats = {name: {"event": "config:0-15", "type": "config:0-15", "eventid": "config:16-26"}}
        target = made_up(arm(0x410fd030), formats, cpumask="0", identifier=identifier)
        totals.append(compare(target, formats,
                              [(name, event) for event in table("arm64", folder + "/sys")], {}))
    return summary(totals)


main(globals())
