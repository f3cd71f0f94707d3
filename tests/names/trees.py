"""Made-up device trees, alone and joined with sysfs."""
from pathlib import Path

from harness import CPUS, PMUS, USAGE, Machine, compile_tree, machine, main, pick, same, says, scratch
from machines import pmu

FIXTURES = Path(__file__).parent.parent / "harness" / "fixtures"
board = compile_tree((FIXTURES / "board.dts").read_text())
harts = compile_tree((FIXTURES / "harts.dts").read_text())


def test_pmus_without_a_driver_name_their_kernel_option() -> None:
    rows = Machine(dtb=board).rows("pmus")
    same(pick(rows, "name", "kind", "cpus", "kernel_option"), [
        ("armv8_cortex_a53", "core", "0-1", "CONFIG_ARM_PMUV3"),
        ("armv8_cortex_a72", "core", "2", "CONFIG_ARM_PMUV3"),
        ("armv9_cortex_x2", "core", "3", "CONFIG_ARM_PMUV3"),
        ("arm_dsu_0", "uncore", "0,2", "CONFIG_ARM_DSU_PMU"),
        ("imx8_ddr0", "uncore", None, "CONFIG_FSL_IMX8_DDR_PMU"),
        ("imx8_ddr1", "uncore", None, "CONFIG_FSL_IMX8_DDR_PMU"),
        ("nest_link0_imc", "uncore", None, "CONFIG_PPC_POWERNV"),
    ])
    same(set(pick(rows, "source", "driver")), {("device-tree", False)})


def test_a_tree_is_joined_with_sysfs() -> None:
    pmus = machine({CPUS + "online": "0-3", PMUS + "imx8_ddr0/device/of_node": "-> ../base/ddr-b"},
                   pmu("armv8_pmuv3_0", 108, cpus="0-1"), pmu("imx8_ddr0", 109, cpumask="0"),
                   pmu("software", 1), dtb=board).pmus()
    names = "armv8_pmuv3_0", "armv8_cortex_a72", "imx8_ddr0", "imx8_ddr1", "software"
    same(pick([pmus[name] for name in names], "source", "node", "kernel_option"), [
        ("both", "/pmu-little", None), ("device-tree", "/pmu-big", "CONFIG_ARM_PMUV3"),
        ("both", "/ddr-b", None), ("device-tree", "/ddr-a", "CONFIG_FSL_IMX8_DDR_PMU"), ("sysfs", None, None),
    ])
    assert "armv8_cortex_a53" not in pmus


def test_the_kernels_links_number_the_cpus() -> None:
    links = {f"{CPUS}cpu{cpu}/of_node": "-> ../cpus/cpu@" + node
             for cpu, node in enumerate(["100", "0", "1", "200"])}
    pmus = machine({CPUS + "online": "0-3"}, links, dtb=board).pmus()
    same((pmus["armv8_cortex_a72"]["cpus"], pmus["armv8_cortex_a53"]["cpus"]), ("0", "1-2"))


def test_the_live_tree_is_read_as_a_blob_or_as_folders() -> None:
    target = machine()
    assert target.root
    node = target.root / "sys/firmware/devicetree/base/soc/pmu"
    node.mkdir(parents=True)
    (node / "compatible").write_bytes(b"arm,cortex-a9-pmu\0")
    same(pick(target.rows("pmus"), "name", "node"), [("armv7_cortex_a9", "/soc/pmu")])
    (target.root / "sys/firmware/fdt").write_bytes(board.read_bytes())
    same(target.pmus(), Machine(dtb=board).pmus())


def test_the_nest_catalogue_gives_prefixes_offsets_and_inherited_scales() -> None:
    target = Machine(dtb=board)
    same(pick(target.encode("PM_LINK0_BEATS,PM_LINK0_TIME"), "config", "scale", "unit"),
         [("0x108", 4, None), ("0x110", 0.5, "ns")])
    same(pick(target.rows("events", "beats on"), "name"), ["nest_link0_imc/PM_LINK0_BEATS/"])


def test_the_three_riscv_tables() -> None:
    core, = Machine(dtb=harts).rows("pmus")
    same(pick([core], "cpus", "counters", "model"), [("0-1", 3, "SiFive U74")])
    same(pick(core["routes"], "table", "first", "last", "selector", "mask", "counters"), [
        ("event-to-mhpmevent", "0x5", "0x5", "0x100004000", None, None),
        ("event-to-mhpmcounters", "0x1", "0x1", None, None, "0x1"),
        ("event-to-mhpmcounters", "0x3", "0x6", None, None, "0x18"),
        ("raw-event-to-mhpmcounters", None, None, "0x2", "0xffffffffffffe0ff", "0x38"),
    ])


def test_sifive_events_of_one_class_share_a_counter() -> None:
    u54 = Machine(dtb=compile_tree('/dts-v1/; / { compatible = "sifive,fu540-c000"; };'))
    cpuinfo = "processor: 0\nmvendorid: 0x489\nmarchid: 0x8000000000000007\nmimpid: 0x1"
    u74 = machine({"proc/cpuinfo": cpuinfo}, pmu("cpu", 4, {"event": "config:0-47"}))
    for target in u54, u74:
        same(pick(target.encode("integer_load_retired+conditional_branch_retired,"
                                "ICACHE_MISS + dcache_writeback:uk"), "type", "config"),
             [(4, "0x4200"), (4, "0x502")])
        target.refuses("integer_load_retired+icache_miss", "integer_load_retired", '"instruction commit"',
                       "icache_miss", '"memory system"')
    u54.refuses("icache_miss+dcache_writebak", "did you mean dcache_writeback")
    same(u74.configs("utlb_miss"), [0x2002])
    u54.refuses("utlb_miss", "unknown event")
    Machine(dtb=board).refuses("integer_load_retired", "unknown event")


def test_a_bad_tree_is_refused_with_the_next_step() -> None:
    cut, huge = scratch() / "cut.dtb", scratch() / "huge.dtb"
    cut.write_bytes(board.read_bytes()[:-9])
    huge.write_bytes(bytes(4 * 2**20 + 1))
    for path, problem in [(FIXTURES / "board.dts", "dtc -O dtb"), (cut, "not a whole"),
                          (cut.with_name("none"), "No such file"), (huge, "4 MiB")]:
        says(Machine(dtb=path).run("pmus", status=USAGE).stderr, str(path), problem)


main(globals())
