"""Made-up machines, as the files of their roots."""
from harness import CPUS, PMUS, Files

CORE_FORMATS = {
    "event": "config:0-7", "umask": "config:8-15", "edge": "config:18", "any": "config:21",
    "inv": "config:23", "cmask": "config:24-31", "ldlat": "config1:0-15", "offcore_rsp": "config1:0-63",
}
INTEL = CORE_FORMATS | {"frontend": "config1:0-23"}
AMD = {key: CORE_FORMATS[key] for key in ("umask", "edge", "inv", "cmask")} | {"event": "config:0-7,32-35"}
BOX_FORMATS = {"event": "config:0-7", "umask": "config:8-15", "edge": "config:18", "thresh": "config:24-31"}


def pmu(name: str, number: int, formats: Files | None = None, events: Files | None = None,
        **others: str) -> dict[str, str]:
    files = {"type": str(number), **others}
    files |= {"format/" + key: text for key, text in (formats or {}).items()}
    files |= {"events/" + key: text for key, text in (events or {}).items()}
    return {f"{PMUS}{name}/{path}": text for path, text in files.items()}


def x86(vendor: str, family: int, model: int, stepping: int = 1) -> dict[str, str]:
    return cpuinfo(f"vendor_id\t: {vendor}", f"cpu family\t: {family}", f"model\t\t: {model}",
                   f"stepping\t: {stepping}")


def arm(midr: int) -> dict[str, str]:
    return cpuinfo(f"CPU implementer\t: {midr >> 24:#x}", f"CPU part\t: {midr >> 4 & 0xfff:#x}")


def cpuinfo(*lines: str) -> dict[str, str]:
    every = [line for cpu in range(4) for line in [f"processor\t: {cpu}", *lines, ""]]
    return {"proc/cpuinfo": "\n".join(every)}


TWO_SOCKETS = {
    CPUS + "online": "0-3",
    CPUS + "cpu2/topology/physical_package_id": "1",
    CPUS + "cpu3/topology/physical_package_id": "1",
    CPUS + "cpu3/topology/die_id": "1",
} | pmu("software", 1)

CAS_COUNTS = {
    "clockticks": "event=0x00,umask=0x00",
    "cas_count_read": "event=0x04,umask=0x03",
    "cas_count_read.scale": "6.103515625e-5",
    "cas_count_read.unit": "MiB",
    "cas_count_write": "event=0x04,umask=0x0c",
    "cas_count_write.scale": "6.103515625e-5",
    "cas_count_write.unit": "MiB",
}

# A Broadwell server, with a link PMU whose fields are split, overlap, and reach config2.
SERVER = (
    TWO_SOCKETS | x86("GenuineIntel", 6, 0x4f)
    | pmu("cpu", 4, CORE_FORMATS, {
        "cpu-cycles": "event=0x3c",
        "instructions": "event=0xc0",
        "mem-loads": "event=0xcd,umask=0x1,ldlat=3",
        "stalls": "event=0x0e,umask=0x01,inv,cmask=1",
    })
    | pmu("uncore_imc_0", 117, BOX_FORMATS, CAS_COUNTS, cpumask="0,2")
    | pmu("uncore_imc_1", 118, BOX_FORMATS, CAS_COUNTS, cpumask="0,2")
    | pmu("uncore_qpi_0", 111, {
        "event": "config:0-7,21", "umask": "config:8-15", "wide": "config:12-51",
        "scatter": "config1:0,2-3,5,60-63", "match": "config2:0-63", "mask": "config2:32-35",
    }, {
        "clockticks": "event=0x14",
        "flits": "event=0x102,umask=0x08,scatter=0xa5,match=0x8000000000000001",
        "heat": "event=0x02",
        "heat.snapshot": "1",
        "heat.per-pkg": "1",
    }, cpumask="0,2")
)

HYBRID = (
    TWO_SOCKETS | x86("GenuineIntel", 6, 0x9a)
    | pmu("cpu_core", 4, CORE_FORMATS, {"slots": "event=0x00,umask=0x4"}, cpus="0-1")
    | pmu("cpu_atom", 108, CORE_FORMATS, cpus="2-3")
)
