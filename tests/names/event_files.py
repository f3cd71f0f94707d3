"""Event files in perf's format, and the recipes that are kept in them."""
import json

from harness import EVENT_FILES, PMUS, UNSUPPORTED, Files, Machine, machine, main, pick, same, says
from machines import BOX_FORMATS, CAS_COUNTS, CORE_FORMATS, HYBRID, SERVER, TWO_SOCKETS, pmu, x86


def dropped(name: str, content: object) -> Files:
    return {EVENT_FILES + name: json.dumps(content)}


def event(name: str, code: int, **others: str) -> dict[str, str]:
    return {"EventName": name, "EventCode": hex(code), **others}


def test_members_become_fields() -> None:
    server = machine(SERVER, dropped("own.json", [
        event("OWN.STALLS", 0xa3, UMask="0x04", CounterMask="4", Invert="1", EdgeDetect="1",
              SampleAfterValue="2000003", BriefDescription="Stalls of our own"),
        event("OWN.FAR", 0, EventCode="0xB7, 0xBB", UMask="1", MSRIndex="0x1a6,0x1a7", MSRValue="0x10001"),
        event("OWN.LINK", 2, Unit="QPI LL", ExtSel="1", Filter="match=5", ScaleUnit="8Bytes", PerPkg="1"),
        {"MetricName": "IPC", "MetricExpr": "instructions / cycles"},
    ]))
    rows = server.encode("own.stalls,OWN:FAR,cpu/own.stalls,cmask=1/,own.link")
    same(pick(rows, "type", "config", "config1", "config2"),
         [(4, "0x48404a3", "0x0", "0x0"), (4, "0x1b7", "0x10001", "0x0"), (4, "0x18404a3", "0x0", "0x0"),
          (111, "0x200002", "0x0", "0x5")])
    same(pick(rows[3:], "scale", "unit", "per_package"), [(8, "Bytes", True)])
    same(server.warnings, [])
    same(pick(server.rows("events", "of our own"), "name", "source"), [("OWN.STALLS", "file")])


def test_the_order_of_names() -> None:
    taken = [event(name, 0x77) for name in ("instructions", "mem-loads", "r12", "INST_RETIRED.ANY")]
    server = machine(SERVER, dropped("own.json", taken), {PMUS + "cpu/events/rab": "event=0x55"})
    same(pick(server.encode("instructions,cpu/instructions/,mem-loads,rab,r12,INST_RETIRED.ANY"),
              "type", "config"),
         [(0, "0x1"), (4, "0xc0"), (4, "0x1cd"), (4, "0x55"), (4, "0x12"), (4, "0x77")])


def test_a_mapfile_chooses_by_the_sysroots_cpu() -> None:
    tables = {
        EVENT_FILES + "x86/mapfile.csv": "Family-model,Version,Filename,EventType\n"
        "GenuineIntel-6-4,v1,other,core\nGenuineIntel-6-(4F|56),v1,server,core\n"
        "GenuineIntel-6-9A,v1,both,core",
        **dropped("x86/standard.json", [event("OWN_STANDARD", 5), event("OWN_UNUSED", 6)]),
        **dropped("x86/other/a.json", [event("own", 1)]),
        **dropped("x86/server/a.json", [event("own", 2), {"ArchStdEvent": "OWN_STANDARD"}]),
        **dropped("x86/both/a.json", [event("own", 3, Unit="cpu_atom"), event("own", 4, Unit="cpu_core")]),
    }
    server = machine(SERVER, tables)
    same(server.configs("own,own_standard"), [2, 5])
    server.refuses("own_unused", "unknown event")
    same(pick(machine(HYBRID, tables).encode("own"), "pmu", "config"),
         [("cpu_atom", "0x3"), ("cpu_core", "0x4")])
    machine(SERVER, tables, {"proc/cpuinfo": ""}).refuses("own", "unknown event")


def test_a_bad_file_or_event_costs_only_itself() -> None:
    server = machine(SERVER, {EVENT_FILES + "a.json": '[\n{"EventName": }]'},
                     dropped("b.json", [event("bad", 1, UMask="4fh"), event("good", 2)]))
    same(server.configs("good"), [2])
    first, second = server.warnings
    says(first, "a.json:2:15")
    says(second, "b.json", "event 1 (bad)", "UMask", "1 of its 2")
    server.refuses("bad", "unknown event")


def test_files_from_windows_editors_and_another_folder() -> None:
    elsewhere = machine().root
    assert elsewhere
    for number, encoding in enumerate(["utf-8-sig", "utf-16"], 1):
        (elsewhere / f"{number}.json").write_text(json.dumps([event(encoding, number)]) + "\r\n", encoding)
    server = machine(SERVER)
    server.environment = {"PMUD_EVENTS_DIR": str(elsewhere)}
    same(server.configs("utf-8-sig,utf-16"), [1, 2])


def boxes(names: list[str], events: Files, formats: Files | None = None, **others: str) -> Machine:
    return machine(*(pmu(name, 100 + number, formats or BOX_FORMATS, events, cpumask="0,2", **others)
                     for number, name in enumerate(names)))


def expect_bandwidth(target: Machine, read: list[int], write: list[int], scale: int) -> None:
    for name, configs in ("mem-read", read), ("mem-write", write):
        same(pick(target.encode(name), "config", "scale", "unit", "cpus"),
             [(hex(config), scale, "B", "0,2") for config in configs], name)


def test_intel_bandwidth() -> None:
    expect_bandwidth(boxes(["uncore_imc_0", "uncore_imc_1"], CAS_COUNTS), [0x304] * 2, [0xc04] * 2, 64)
    expect_bandwidth(boxes(["uncore_imc_0"], {
        "cas_count_read_sch0": "event=5,umask=0xcf", "cas_count_read_sch1": "event=6,umask=0xcf",
        "cas_count_write_sch0": "event=5,umask=0xf0", "cas_count_write_sch1": "event=6,umask=0xf0",
    }), [0xcf05, 0xcf06], [0xf005, 0xf006], 64)
    expect_bandwidth(boxes(["uncore_imc"], {"data_reads": "event=1", "data_writes": "event=2"}), [1], [2], 64)
    expect_bandwidth(boxes(["uncore"], {"qmc_normal_reads_any": "event=0x2c,umask=0xf",
                                        "qmc_writes_full_any": "event=0x2f,umask=0xf"}), [0xf2c], [0xf2f], 64)


def test_free_running_counters_serve_alone_and_are_never_added_to_the_others() -> None:
    free = pmu("uncore_imc_free_running_0", 120, BOX_FORMATS, {
        "data_read": "event=0xff,umask=0x20", "data_write": "event=0xff,umask=0x30",
        "data_total": "event=0xff,umask=0x10",
    }, cpumask="0,2")
    nameless = pmu("uncore_imc_0", 121, BOX_FORMATS, cpumask="0,2")
    expect_bandwidth(machine(free, nameless), [0x20ff], [0x30ff], 64)
    expect_bandwidth(machine(free, SERVER), [0x304] * 2, [0xc04] * 2, 64)


def test_amd_bandwidth() -> None:
    expect_bandwidth(boxes(["amd_umc_0", "amd_umc_1"], {}, {"event": "config:0-7", "rdwrmask": "config:8-9"}),
                     [0x10a] * 2, [0x20a] * 2, 64)


def test_amd_without_its_module_names_it() -> None:
    core = pmu("cpu", 4, CORE_FORMATS)
    unloaded = machine(TWO_SOCKETS, core, x86("AuthenticAMD", 25, 17))
    unloaded.refuses("mem-read", "modprobe amd_uncore", status=UNSUPPORTED)
    unloaded.refuses("amd_umc_0/event=0x0a/", "modprobe amd_uncore")
    unloaded.refuses("amd_l3/event=4/", "modprobe amd_uncore")
    assert "modprobe" not in unloaded.refuses("nonesuch/event=4/")
    loaded = machine(TWO_SOCKETS, core, x86("AuthenticAMD", 23, 49), pmu("amd_df", 20, cpumask="0,2"))
    for other in loaded, machine(TWO_SOCKETS, core, x86("GenuineIntel", 6, 85)):
        assert "modprobe" not in other.refuses("mem-read", status=UNSUPPORTED)


def test_power_bandwidth_and_libpfm4s_names_for_it() -> None:
    power8 = machine(*(pmu(f"nest_mcs{unit}_imc", 100 + unit, {"event": "config:0-61"}, {
        f"PM_MCS{unit}_UP_128B_DATA_XFER": f"event={0x118 + 8 * unit}",
        f"PM_MCS{unit}_DOWN_128B_DATA_XFER": f"event={0x198 + 8 * unit}",
    }, cpumask="0,2") for unit in range(4)))
    reads, writes = [0x118, 0x120, 0x128, 0x130], [0x198, 0x1a0, 0x1a8, 0x1b0]
    expect_bandwidth(power8, reads, writes, 128)
    same(power8.configs(*(f"powerpc_nest_mcs_{way}::MCS_0{unit}" for way in ("read", "write")
                          for unit in range(4))), reads + writes)
    ports = "RD_DISP_PORT01", "RD_DISP_PORT23", "WR_DISP_PORT01", "WR_DISP_PORT23"
    power9 = {f"PM_MCS01_128B_{name}{suffix}": text
              for code, name in enumerate(ports)
              for suffix, text in (("", f"event={code}"), (".scale", "256"))}
    expect_bandwidth(boxes(["nest_mcs01_imc"], power9), [0, 1], [2, 3], 256 * 64)


def test_arm_bandwidth() -> None:
    yitian = boxes(["ali_drw_21000"], {"hif_rd": "event=2", "hif_wr": "event=1", "hif_rmw": "event=3"})
    expect_bandwidth(yitian, [2], [1, 3], 64)
    for name in "mmdc0", "rockchip_ddr":
        expect_bandwidth(boxes([name], {"read-bytes": "event=4", "write-bytes": "event=5"}), [4], [5], 1)
    beats = {"eddrtq_pm_rd_beat_filt0": "event=0x349", "eddrtq_pm_wr_beat_filt": "event=0x249"}
    imx95 = boxes(["imx9_ddr0"], beats, {"event": "config:0-15"}, identifier="imx95")
    expect_bandwidth(imx95, [0x349], [0x249], 32)
    formats = {"event": "config:0-7", "axi_mask": "config1:16-31"}
    events = {"read-cycles": "event=0x2a", "write-cycles": "event=0x2b",
              "axid-read": "event=0x41", "axid-write": "event=0x42"}
    for chip, first, scale in ("i.MX8MM", 0x2a, 16), ("i.MX8MN", 0x2a, 8), ("i.MX8MP", 0x41, 1):
        board = boxes(["imx8_ddr0"], events, formats, identifier=chip)
        expect_bandwidth(board, [first], [first + 1], scale)
    same(board.encode("mem-read")[0]["config1"], "0xffff0000")
    boxes(["imx8_ddr0"], events, formats, identifier="i.MX8DXL").refuses("mem-read", status=UNSUPPORTED)


def test_a_sum_with_a_box_missing_is_refused() -> None:
    machine(SERVER, {PMUS + "uncore_imc_1/events/cas_count_read": "broken"}).refuses(
        "mem-read", "no PMU that a recipe", status=UNSUPPORTED)


def test_an_operators_recipe_goes_before_the_shipped_one() -> None:
    recipe = {"EventName": "mem-read", "Unit": "qpi", "Sum": ["clockticks", "event=9"], "BytesPerCount": 8}
    same(pick(machine(SERVER, dropped("own.json", [recipe])).encode("mem-read"), "config", "scale", "unit"),
         [("0x14", 8, "B"), ("0x9", 8, "B")])


main(globals())
