"""Intel's names, for some of which libpfm4 has a placeholder or a wrong code."""
import json
import os
import subprocess

from harness import EVENT_FILES, USAGE, Files, Machine, Row, machine, main, need_x86, pick, same, says
from machines import CORE_FORMATS, HYBRID, TWO_SOCKETS, pmu, x86

FORMATS = CORE_FORMATS | {"frontend": "config1:0-23", "in_tx": "config:32"}
GOLDMONT, ICE_LAKE, SAPPHIRE_RAPIDS, BROADWELL = 0x5c, 0x7e, 0x8f, 0x4f
# A CPU for each Intel row of events/names/pfm.c. Cascade Lake's is a later stepping of 0x55.
MODELS = [0x0f, 0x1c, 0x1a, 0x2e, 0x25, 0x2c, 0x2f, 0x2a, 0x2d, 0x3a, 0x3e, 0x3c, 0x3f, 0x3d, 0x4f, 0x5e,
          0x55, 0x7e, 0x6a, 0x8f, 0xcf, 0xad, 0x97, 0x37, 0x5c, 0x86, 0x57, 0x85, 0xfe]
# The only names that the kernel takes with event select 0, each for a fixed counter.
FIXED = {"UNHALTED_REFERENCE_CYCLES": 0x300, "CPU_CLK_UNHALTED.REF_TSC": 0x300, "TOPDOWN.SLOTS": 0x400,
         "TOPDOWN_M.SLOTS": 0x400}


def intel(model: int, *layers: Files, stepping: int = 1) -> Machine:
    need_x86()
    cpuinfo = {path: text.replace("stepping\t: 1", f"stepping\t: {stepping}")
               for path, text in x86("GenuineIntel", 6, model).items()}
    return machine(TWO_SOCKETS, cpuinfo, pmu("cpu", 4, FORMATS), *layers)


def own_file(*events: dict[str, str]) -> Files:
    return {EVENT_FILES + "own.json": json.dumps(events)}


def expect(target: Machine, wanted: dict[str, int]) -> None:
    same(dict(zip(wanted, map(hex, target.configs(*wanted)))), {name: hex(n) for name, n in wanted.items()})


def encode_all(target: Machine, names: list[str]) -> list[Row]:
    """Leaves out the names that are refused as placeholders. Any other refusal fails the test."""
    command = [os.environ["PMUCTL"], "encode", "--json", "--sysroot", str(target.root), *names]
    done = subprocess.run(command, capture_output=True, text=True, check=False,
                          env={**os.environ, "PMUD_EVENTS_DIR": "", "PMUD_TABLES_DIR": ""})
    if done.returncode == 0:
        rows: list[Row] = json.loads(done.stdout)
        return rows
    if len(names) > 1:
        return encode_all(target, names[:len(names) // 2]) + encode_all(target, names[len(names) // 2:])
    same(done.returncode, USAGE, names)
    says(done.stderr, "only a placeholder")
    return []


def test_no_name_of_any_core_gets_a_placeholder() -> str:
    hybrid = machine(HYBRID, pmu("cpu_core", 4, FORMATS))
    targets = [intel(model) for model in MODELS] + [intel(0x55, stepping=7), hybrid]
    wrong, total = [], 0
    for target in targets:
        names = [row["name"] for row in target.rows("events") if row["source"] in ("libpfm4", "file")]
        # libpfm4 lists this one of Sandy Bridge's without the unit mask that it insists on.
        names = sorted(set(names) - {"MEM_LOAD_UOPS_LLC_MISS_RETIRED"})
        total += len(names)
        for row in encode_all(target, names):
            config = int(row["config"], 16)
            if not config & 0xff and config != FIXED.get(row["event"].replace(":", ".")):
                wrong.append((row["event"], row["config"]))
    same(wrong, [])
    return f"{total} names on {len(targets)} machines"


def test_names_that_libpfm4_has_wrong_get_the_manuals_codes() -> None:
    expect(intel(SAPPHIRE_RAPIDS), {
        "CPU_CLK_UNHALTED.THREAD": 0x3c, "CPU_CLK_UNHALTED.REF_TSC": 0x300, "INST_RETIRED.ANY": 0xc0,
        "INST_RETIRED.PREC_DIST": 0xc0, "TOPDOWN.SLOTS": 0x400, "TOPDOWN.BACKEND_BOUND_SLOTS": 0x2a4,
        "TOPDOWN.BAD_SPEC_SLOTS": 0x4a4, "TOPDOWN.BR_MISPREDICT_SLOTS": 0x8a4,
        "TOPDOWN.MEMORY_BOUND_SLOTS": 0x10a4, "ARITH.IDIV_ACTIVE": 0x10008b0,
    })
    rows = intel(SAPPHIRE_RAPIDS).encode("UOPS_RETIRED.MS,INT_MISC.UNKNOWN_BRANCH_CYCLES,EXE.AMX_BUSY")
    same(pick(rows, "config", "config1"), [("0x4c2", "0x8"), ("0x40ad", "0x7"), ("0x2b7", "0x0")])
    expect(intel(ICE_LAKE), {"INST_RETIRED.ANY": 0xc0, "TOPDOWN.BACKEND_BOUND_SLOTS": 0x2a4,
                             "MEM_LOAD_MISC_RETIRED.UC": 0x4d4})
    expect(intel(GOLDMONT), {"CPU_CLK_UNHALTED.CORE": 0x3c, "CPU_CLK_UNHALTED.REF": 0x13c})
    expect(intel(0x3e), {"MOVE_ELIMINATION.INT_ELIMINATED": 0x158})
    expect(intel(0x1a), {"MACRO_INSTS.FUSIONS_DECODED": 0x1a6})


def test_every_spelling_gets_the_files_code() -> None:
    expect(intel(SAPPHIRE_RAPIDS), {
        "cpu_clk_unhalted:thread": 0x3c, "spr::CPU_CLK_UNHALTED:THREAD": 0x3c,
        "SPR::cpu_clk_unhalted.thread:k": 0x3c, "cpu/CPU_CLK_UNHALTED.THREAD,cmask=2/": 0x200003c,
        "CPU_CLK_UNHALTED.THREAD:c=2:i": 0x280003c, "CPU_CLK_UNHALTED:C=2:THREAD": 0x200003c,
        "spr::CPU_CLK_UNHALTED:THREAD:c2": 0x200003c, "CPU_CLK_UNHALTED:THREAD:intx": 0x10000003c,
        "INST_RETIRED": 0xc0, "ARITH:INT_DIVIDER_ACTIVE": 0x10008b0, "ARITH:IDIV_ACTIVE:c=2": 0x20008b0,
        "ARITH:IDIV_ACTIVE:c=0": 0x8b0,
    })
    same(pick(intel(SAPPHIRE_RAPIDS).encode("spr::UOPS_RETIRED:MS:c=1:e"), "config", "config1"),
         [("0x10404c2", "0x8")])
    expect(intel(GOLDMONT), {"CPU_CLK_UNHALTED": 0x3c, "glm::CPU_CLK_UNHALTED:c=1": 0x100003c})


def test_an_operators_file_outranks_libpfm4() -> None:
    server = intel(BROADWELL, own_file({"EventName": "L2_RQSTS.MISS", "EventCode": "0x77", "UMask": "1"}))
    expect(server, {"L2_RQSTS.MISS": 0x177, "bdw_ep::L2_RQSTS:MISS": 0x177, "L2_RQSTS:MISS:c=1:i": 0x1800177,
                    "L2_RQSTS.REFERENCES": 0xff24})
    same([row["source"] for row in server.rows("events", "l2_rqsts") if row["name"][9:] == "MISS"], ["file"])


def test_perfs_tables_outrank_libpfm4_only_on_cores() -> None:
    link = pmu("uncore_qpi_0", 111, {"event": "config:0-7,21", "umask": "config:8-15"}, cpumask="0,2")
    flits = {"EventName": "UNC_Q_RxL_FLITS_G1.HOM", "EventCode": "2", "UMask": "6", "Unit": "QPI"}
    tables = {
        EVENT_FILES + "x86/mapfile.csv": "GenuineIntel-6-4F,v1,server,core",
        EVENT_FILES + "x86/server/a.json": json.dumps(
            [flits, flits | {"EventName": "UNC_Q_OWN"}, {"EventName": "L2_RQSTS.MISS", "EventCode": "0x77"}]),
    }
    expect(intel(BROADWELL, link, tables),
           {"UNC_Q_RxL_FLITS_G1.HOM": 0x200602, "UNC_Q_OWN": 0x602, "L2_RQSTS.MISS": 0x77})
    expect(intel(BROADWELL, link, tables, own_file(flits)),
           {"UNC_Q_RxL_FLITS_G1.HOM": 0x602, "bdx_unc_qpi0::UNC_Q_RxL_FLITS_G1:HOM": 0x602})


def test_placeholders_in_perfs_files_become_real_codes() -> None:
    made_up = {"INST_RETIRED.PREC_DIST": "1", "TOPDOWN_FE_BOUND.ALL": "6", "TOPDOWN_RETIRING.ALL": "7"}
    files = own_file(*({"EventName": name, "UMask": mask} for name, mask in made_up.items()))
    same(intel(0xfe, files).configs(*made_up), [0xc0, 0x19c, 0x2c2])


def test_a_file_for_one_kind_of_core_leaves_the_other_its_name() -> None:
    need_x86()
    # Broadwell stands in for both kinds, since every libpfm4 knows it.
    laptop = machine(HYBRID, x86("GenuineIntel", 6, BROADWELL),
                     own_file({"EventName": "L2_RQSTS.MISS", "EventCode": "0x77", "Unit": "cpu_core"}))
    same(pick(laptop.encode("L2_RQSTS.MISS"), "pmu", "config"),
         [("cpu_atom", "0x3f24"), ("cpu_core", "0x77")])


def test_a_placeholder_that_no_file_replaces_is_refused() -> None:
    server = intel(SAPPHIRE_RAPIDS)
    intel(GOLDMONT).refuses("CPU_CLK_UNHALTED:0x2", "only a placeholder", "cpu/event=0xNN,umask=0xNN/")
    server.refuses("CPU_CLK_UNHALTED:REF_TSC:c=1", "only a fixed counter")
    server.refuses("TOPDOWN:SLOTS:c=1", "only a fixed counter")


def test_raw_codes_are_left_alone() -> None:
    expect(intel(SAPPHIRE_RAPIDS), {"r200": 0x200, "cpu/event=0,umask=2/": 0x200})


main(globals())
