"""The vendors' tables: where they are found, Intel's own files, and what is refused. The data is ours."""
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from harness import (EVENT_FILES, UNSUPPORTED, Files, Machine, Skip, machine, main, need_x86, pick, same,
                     says, scratch)
from machines import BOX_FORMATS, CORE_FORMATS, HYBRID, SERVER, TWO_SOCKETS, arm, pmu, x86

FUTURE = TWO_SOCKETS | x86("GenuineIntel", 6, 0xfe) | pmu("cpu", 4, CORE_FORMATS)
ARM_FORMATS = {"event": "config:0-15", "long": "config1:0"}
A72 = 0x410fd080


def event(name: str, code: int, **others: Any) -> dict[str, Any]:
    return {"EventName": name, "EventCode": hex(code), **others}


def own(*events: dict[str, Any], name: str = "own.json") -> Files:
    return {EVENT_FILES + name: json.dumps(events)}


def published(name: str, *events: dict[str, Any]) -> Files:
    return {EVENT_FILES + name: json.dumps({"Header": {"Version": "1"}, "Events": events})}


def box(name: str, formats: Files | None = None, **others: str) -> Files:
    fields = BOX_FORMATS | dict(formats or {})
    return pmu(name, 30 + sum(name.encode()), fields, None, cpumask="0,2", **others)


def with_tables(target: Machine, files: Files) -> Machine:
    target.environment = {"PMUD_TABLES_DIR": str(machine(files).root)}
    return target


def server_table(text: str) -> Files:
    return {"x86/mapfile.csv": "GenuineIntel-6-4F,v1,server,core\nGenuineIntel-6-55,v1,other,core",
            "x86/server/a.json": text}


def test_the_operators_files_outrank_the_tables_which_outrank_libpfm4() -> None:
    need_x86()
    tables = server_table(json.dumps([event("L2_RQSTS.MISS", 0x71), event("L2_RQSTS.REFERENCES", 0x72)]))
    target = with_tables(machine(SERVER, own(event("L2_RQSTS.MISS", 0x73))), tables)
    same(target.configs("L2_RQSTS.MISS,L2_RQSTS.REFERENCES,L2_RQSTS.ALL_RFO"), [0x73, 0x72, 0xe224])


def test_a_boxs_table_outranks_libpfm4_where_they_disagree() -> None:
    need_x86()
    tables = server_table(json.dumps([event("UNC_M_CAS_COUNT.RD", 0x71, Unit="iMC")]))
    same(with_tables(machine(SERVER), tables).configs("UNC_M_CAS_COUNT.RD"), [0x71, 0x71])


def test_a_machine_without_a_pmu_shows_a_tables_code_and_says_that_it_cannot_count() -> None:
    tables = {"x86/mapfile.csv": "AuthenticAMD-26-2,v1,zen,core",
              "x86/zen/a.json": json.dumps([event("own.wide", 0x171, UMask="2", CounterMask="3")])}
    guest = with_tables(machine(TWO_SOCKETS, x86("AuthenticAMD", 26, 2)), tables)
    same(guest.configs("own.wide"), [0x103000271])
    same(availability(guest, "own.wide"), [(False, "no-pmu")])


def test_only_this_machines_tables_are_read() -> None:
    broken = {"x86/other/a.json": "[", "arm64/mapfile.csv": f"{A72:#018x},v1,a72,core",
              "arm64/common.json": "[",
              "arm64/chip/sys/a.json": "[", "test/a.json": json.dumps([event("own.test", 1)])}
    target = with_tables(machine(SERVER), server_table(json.dumps([event("own", 2)])) | broken)
    same(target.configs("own"), [2])
    same(target.warnings, [])
    target.refuses("own.test", "unknown event")


def test_a_table_means_the_same_however_its_json_is_written() -> None:
    first = '{"EventName": "a", "EventCode": "9", "EventCode": "1"}'
    second = '{"EventName":"b","EventCode":2}'
    escaped = r'{"EventName": "\u0063", "EventCode": "3", "BriefDescription": "\"} , {"}'
    for text in f"[{first},{second},{escaped}]", f" [\r\n{first} ,\t{second}, /* lax */ {escaped},\n] ":
        target = with_tables(machine(SERVER), server_table(text))
        same(target.configs("a,b,c"), [1, 2, 3])
        same(target.warnings, [])
    for text in f"[{first},{second}", f"[{first} {second}]", f"[{first}] x", f'[{first},{{"EventName": "b':
        with_tables(machine(SERVER), server_table(text)).refuses("a", "a.json:", "unknown event")


def run_copy(folder: Path, target: Machine) -> int:
    environment = {key: text for key, text in os.environ.items() if not key.startswith("PMUD_")}
    return subprocess.run([folder / "bin/pmuctl", "encode", "own", "--sysroot", str(target.root)],
                          capture_output=True, env=environment, check=False).returncode


def installation() -> Path:
    tables = server_table(json.dumps([event("own", 2)]))
    folder = machine({"share/pmud/events/" + name: text for name, text in tables.items()}).root or scratch()
    (folder / "bin").mkdir()
    shutil.copy(os.environ["PMUCTL"], folder / "bin/pmuctl")
    return folder


def test_a_program_finds_the_tables_that_are_installed_beside_it() -> None:
    same(run_copy(installation(), machine(SERVER)), 0)


def test_but_not_those_of_another_user() -> None:
    if os.geteuid():
        raise Skip("only root can give a folder away")
    folder = installation()
    os.chown(folder / "share", 65534, 65534)
    same(run_copy(folder, machine(SERVER)), 2)


def test_an_unknown_name_points_to_the_tables_only_if_they_are_missing() -> None:
    zen = TWO_SOCKETS | x86("AuthenticAMD", 25, 1) | pmu("cpu", 4, CORE_FORMATS)
    machine(zen).refuses("own_name", "pmud-events", "event files")
    tables = {"x86/mapfile.csv": "AuthenticAMD-25-1,v1,zen,core",
              "x86/zen/a.json": json.dumps([event("own_l3", 4, Unit="L3PMC")])}
    assert "pmud-events" not in with_tables(machine(zen), tables).refuses("own_name")
    with_tables(machine(zen), tables).refuses("own_l3", "amd_l3, which this machine lacks",
                                              "modprobe amd_uncore")


def test_a_tables_name_is_not_taken_for_a_generic_one() -> None:
    rows = machine(SERVER, own(event("L1I.MISSES", 0x71))).encode("L1I.MISSES,l1i-misses")
    same(pick(rows, "type", "config"), [(4, "0x71"), (3, "0x10001")])


def test_arms_system_folders_are_chosen_by_the_pmus_identifier() -> None:
    def chip(name: str, code: int) -> Files:
        entry = event("own.reads", code, Unit="ddr", Compat=name)
        return {f"arm64/maker/{name}/sys/ddr.json": json.dumps([entry])}

    tables = {"arm64/mapfile.csv": "# none", **chip("one", 1), **chip("two", 2),
              "arm64/maker/three/sys/ddr.json": json.dumps([event("own.anywhere", 3, Unit="ddr")]),
              "arm64/maker/core/a.json": json.dumps([event("own.core", 4)])}
    board = with_tables(machine(TWO_SOCKETS, arm(A72), box("ddr_0", identifier="two")), tables)
    same(board.configs("own.reads"), [2])
    board.refuses("own.anywhere", "no Compat")
    board.refuses("own.core", "unknown event")


def test_standard_events_are_definitions_and_a_missing_one_is_warned_about() -> None:
    files = {EVENT_FILES + "mapfile.csv": f"{A72:#018x},v1,a72,core",
             **own(event("USED", 0x41), event("UNUSED", 0x42), name="recommended.json"),
             **own({"ArchStdEvent": "USED"}, {"ArchStdEvent": "NOWHERE"}, name="a72/a.json"),
             **own(event("ADVISED", 0x43), name="a72/recommended.json")}
    board = machine(TWO_SOCKETS, arm(A72), pmu("armv8_pmuv3_0", 8, ARM_FORMATS), files)
    same(board.configs("used,advised"), [0x41, 0x43])
    says(*board.warnings, "NOWHERE", "left out")
    board.refuses("unused", "unknown event")


def test_intels_files_go_to_their_own_kind_of_core() -> None:
    big, small = [event("OWN.BOTH", 0x71), event("OWN.BIG", 0x73)], [event("OWN.BOTH", 0x72)]
    by_name = {**published("lake_owncove_core.json", *big), **published("lake_ownmont_core.json", *small)}
    by_role = {**published("v/L/p.json", *big), **published("v/L/e.json", *small),
               EVENT_FILES + "v/mapfile.csv":
               "GenuineIntel-6-9A,V1,/L/e.json,hybridcore,0x20,0x1,Atom\n"
               "GenuineIntel-6-9A,V1,/L/p.json,hybridcore,0x40,0x1,Core"}
    for files in by_name, by_role:
        laptop = machine(HYBRID, files)
        same(pick(laptop.encode("OWN.BOTH,OWN.BIG"), "pmu", "config"),
             [("cpu_atom", "0x72"), ("cpu_core", "0x71"), ("cpu_core", "0x73")])
        same(laptop.warnings, [])
        # A virtual machine on such a chip has one PMU, of either kind.
        machine(FUTURE, x86("GenuineIntel", 6, 0x9a), files).refuses("OWN.BOTH", "left out", "unknown event")
    machine(HYBRID, published("p.json", *big)).refuses("OWN.BIG", "one kind of core", "unknown event")


def test_intels_mapfile_names_several_files_for_a_cpu() -> None:
    lines = ["FE,V1,/F/core.json,core", "FE,V1,/F/uncore.json,uncore", "FE,V1,/F/matrix.json,offcore",
             "FE,V1,/F/more.json,uncore experimental", "FD,V1,/G/core.json,core"]
    target = machine(FUTURE, box("uncore_cha_0"), {
        EVENT_FILES + "v/mapfile.csv": "\n".join(f"GenuineIntel-6-{line},,," for line in lines),
        **published("v/F/core.json", event("A", 1)),
        **published("v/F/uncore.json", event("B", 2, Unit="CHA")),
        **published("v/F/more.json", event("C", 3, Unit="CHA")), **published("v/G/core.json", event("D", 4)),
        **published("v/F/matrix.json", {"MATRIX_VALUE": "1"})})
    same(target.configs("A,B,C"), [1, 2, 3])
    same(target.warnings, [])
    target.refuses("D", "unknown event")


def test_intels_members_are_honoured() -> None:
    target = machine(
        FUTURE, pmu("cpu", 4, {"umask": "config:8-15,40-47", "eq": "config:36"}), box("uncore_cha_0"),
        box("uncore_iio_0", {"ch_mask": "config:36-47", "fc_mask": "config:48-50"}), box("uncore_clock"),
        published("core.json", event("EQUAL", 0x71, UMaskExt="0x02", Equal="1", CounterMask="3",
                                     PEBScounters="32",
                                     Errata="null", MSRIndex="0x00", MSRValue="0x00", Speculative="1"),
                  event("CPU_CLK_UNHALTED.REF", 0x0a, Counter="Fixed counter 3")),
        published("uncore.json", event("HIGH", 0x72, Unit="CHA", Filter="Filter1", FILTER_VALUE="0x123"),
                  event("PLAIN", 0x73, Unit="CHA", Filter="na", FILTER_VALUE="0", CounterType="PGMABLE"),
                  event("PORT", 0x74, Unit="IIO", UMask="2", PortMask="0x004", FCMask="0x05",
                        UMaskExt="0x50040", Filter="fc, chnl"),
                  event("CLOCK", 0, Unit="NCU", UMask="1", Counter="FIXED")))
    same(pick(target.encode("EQUAL,CPU_CLK_UNHALTED.REF,HIGH,PLAIN,PORT,CLOCK"), "config", "config1"),
         [("0x21003000071", "0x0"), ("0x300", "0x0"), ("0x72", "0x12300000000"), ("0x73", "0x0"),
          ("0x5004000000274", "0x0"), ("0xff", "0x0")])
    same(target.warnings, [])


def test_what_cannot_be_honoured_is_refused_and_warned_about() -> None:
    cases = {
        "filter": event("A", 1, Unit="CHA", Filter="CBoFilter0[23:17]"),
        "FILTER_VALUE": event("B", 1, Unit="CHA", Filter="Other", FILTER_VALUE="1"),
        "runs freely": event("C", 0, Unit="CHA", CounterType="FREERUN"),
        "placeholder": event("D", 0, UMask="9"),
        "fixed counter": event("E", 1, Counter="Fixed counter 9"),
        "Umask": event("F", 1, Umask="0x01"),
        "MSRIndex": event("G", 1, MSRValue="1"),
        "UMaskExt": event("H", 1, UMaskExt=hex(1 << 60)),
    }
    target = machine(FUTURE, box("uncore_cha_0"),
                     own(*cases.values(), event("GOOD", 7, Remark="text", New="0")))
    same(target.configs("GOOD"), [7])
    for warning, (reason, entry) in zip(target.warnings, cases.items(), strict=True):
        says(warning, f"({entry['EventName']})", reason, "left out")
        says(target.refuses(entry["EventName"]).splitlines()[-1], reason)


def test_a_refused_entry_is_not_replaced_by_a_lower_source() -> None:
    need_x86()
    target = machine(SERVER, own(event("L2_RQSTS.MISS", 1, UMask="x")))
    for name in "L2_RQSTS.MISS", "bdw_ep::L2_RQSTS:MISS":
        says(target.refuses(name).splitlines()[-1], "left out", "UMask")


def test_many_bad_entries_get_few_warnings_and_each_its_reason() -> None:
    target = machine(FUTURE, own(*(event(f"OWN.{number}", 1, Odd=number) for number in range(1, 31))))
    rows = target.rows("events", "own.*")
    same(len(target.warnings), 10)
    says(target.warnings[-1], "30 of its 30")
    same([("Odd" in row["because"], row["available"]) for row in rows], [(True, False)] * 30)


def test_an_event_that_the_driver_has_no_field_for_is_refused() -> None:
    tables = server_table(json.dumps([event("A", 1, Equal="1"),
                                      event("B", 1, Unit="QPI", Filter="config1=0x10"),
                                      event("C", 1, Unit="QPI", Filter="config1=0x20")]))
    target = with_tables(machine(SERVER), tables)
    target.refuses("A", "needs the field eq", status=UNSUPPORTED)
    target.refuses("B", "needs a filter", status=UNSUPPORTED)
    same(pick(target.encode("C"), "config1"), ["0x20"])


def test_offcore_response_needs_its_value() -> None:
    target = machine(FUTURE, own(event("OFFCORE_RESPONSE", 0xb7, UMask="1")))
    target.refuses("OFFCORE_RESPONSE", "offcore_rsp=N")
    same(pick(target.encode("cpu/OFFCORE_RESPONSE,offcore_rsp=5/"), "config", "config1"), [("0x1b7", "0x5")])


def test_libpfm4s_uncore_names_reach_their_pmu() -> None:
    need_x86()
    wide = {"event": "config:0-7,32-35"}
    for cpu, name, family, config in [
            (x86("AuthenticAMD", 25, 1), "amd64_fam19h_zen3_l3::UNC_L3_REQUESTS", "amd_l3", "0xff04"),
            (x86("AuthenticAMD", 21, 1), "DRAM_ACCESSES:DCT0_PAGE_HIT", "amd_nb", "0x1e0"),
            (x86("GenuineIntel", 6, 0x57), "UNC_E_RPQ_INSERTS", "uncore_edc_eclk_0", "0x101"),
            (x86("GenuineIntel", 6, 0x57), "UNC_E_EDC_ACCESS:HIT_CLEAN", "uncore_edc_uclk_0", "0x102"),
            (x86("GenuineIntel", 6, 0x57), "UNC_M_U_CLOCKTICKS", "uncore_imc_uclk_0", "0x0")]:
        rows = machine(FUTURE, cpu, box(family, wide)).encode(name)
        same(pick(rows, "pmu", "config"), [(family, config)], name)


def availability(target: Machine, *names: str) -> list[tuple[bool | None, str | None]]:
    rows = {row["name"]: row for row in target.rows("events")}
    return pick([rows[name] for name in names], "available", "reason")


def test_the_list_says_what_an_arm_pmu_lacks() -> None:
    codes = {"HAS": 0x04, "LACKS": 0x03, "HIGH": 0x4005, "CHAIN": 0x1e, "MAKERS": 0x40}
    files = own(*(event(name, code) for name, code in codes.items()))
    aliases = {"cpu_cycles": "event=0x0011", "l1d_cache": "event=0x0004"}
    board = machine(TWO_SOCKETS, pmu("armv8_pmuv3_0", 8, ARM_FORMATS, aliases), files)
    yes, no = (True, None), (False, "no-such-counter")
    same(availability(board, *codes), [yes, no, no, yes, yes])
    same(availability(board, "cycles", "cache-misses", "LLC-stores"), [yes, no, (None, None)])
    says(board.run("events", "LACKS").stdout, "no: no-such-counter")
    says(board.run("events", "--names", "LACKS").stderr, "cannot count 1 of")
    # A capture without the folder events/ says nothing.
    same(availability(machine(TWO_SOCKETS, pmu("armv8_pmuv3_0", 8, ARM_FORMATS), files), "LACKS"), [yes])


def test_the_list_says_what_else_cannot_be_counted() -> None:
    same(availability(machine(SERVER, own(event("BOTH_THREADS", 0x71, AnyThread="1"))),
                      "instructions", "stalled-cycles-backend", "mem-loads", "BOTH_THREADS", "mem-read"),
         [(True, None), (False, "no-such-counter"), (False, "only-sampled"), (False, "any-thread"),
          (True, None)])
    same(availability(machine(TWO_SOCKETS), "cycles", "task-clock", "ticks"),
         [(False, "no-pmu"), (True, None), (True, None)])
    laptop = machine(HYBRID, own(event("OWN", 0x71, Unit="cpu_core"),
                                 event("OWN", 0x71, Unit="cpu_atom", AnyThread="1")))
    same(pick(laptop.rows("events", "[o]wn"), "name", "pmu", "available"),
         [("OWN", "cpu_atom", False), ("OWN", "cpu_core", True)])


main(globals())
