/* The tables of traits.h: what sysfs does not say about a PMU. */
#include "base/machine/traits.h"

const struct pmu_traits pmu_traits[] = {
        { "cpu|cpu_core|cpu_atom|cpu_lowpower|cpum_cf|armv[5-9]_*|apple_*_pmu", TRAIT_CORE },
        { "software", TRAIT_SOFTWARE },
        { "tracepoint|kprobe|uprobe|breakpoint", TRAIT_SOFTWARE | TRAIT_TRACES },
        { "intel_pt|intel_bts|ibs_*|arm_spe*|cs_etm|hisi_ptt*|trace_imc|vpa_dtl|cpum_sf|cpum_cf_diag",
          TRAIT_TRACES },
        { "hv_24x7|hv_gpci", TRAIT_GLOBAL },
        { "cstate_core|cstate_module|core_imc|power_core", TRAIT_PER_CORE },
        { "ali_drw_*", TRAIT_RESETS_BOX },
        { "amd_umc_*", .ceiling = (UINT64_C(1) << 48) - 1 },

        { "CCI_400*", 0, "CCI_400" },
        { "CCI_500", 0, "CCI_500" },
        { "CCI_550", 0, "CCI_550" },
        { "l2c_310", 0, "l2c_310" },
        { "l2c_220", 0, "l2c_220" },
        { "hisi_sccl*_ddrc*", 0, "hisi_ddrc" },
        { "hisi_sccl*_hha*", 0, "hisi_hha" },
        { "hisi_sccl*_l3c*", 0, "hisi_l3c" },
        { "imx8_ddr[0-9]*", 0, "imx8_ddr" },
        { "imx9_ddr[0-9]*", 0, "imx9_ddr" },
        { "mmdc[0-9]*", 0, "mmdc" },
        { "l3c[0-9]*", 0, "l3c" },
        { "iob[0-9]*", 0, "iob" },
        { "mcb[0-9]*", 0, "mcb" },
        { "mc[0-9]*", 0, "mc" },
        { "nest_mcs[0-9]*_imc", 0, "nest_mcs_imc" },
        { "nest_mba[0-9]*_imc", 0, "nest_mba_imc" },
        { "nest_centaur[0-9]*_imc", 0, "nest_centaur_imc" },
        { "nest_phb[0-9]*_imc", 0, "nest_phb_imc" },
        { "nest_xlink[0-9]*_imc", 0, "nest_xlink_imc" },
        { "nest_alink[0-9]*_imc", 0, "nest_alink_imc" },
        { "nest_nvlink[0-9]*_imc", 0, "nest_nvlink_imc" },
        { 0 },
};

const struct pmu_module pmu_modules[] = {
        { "amd_uncore", "amd_umc*|amd_df|amd_nb|amd_l3|amd_l2", "AuthenticAMD-*|HygonGenuine-*" },
        { 0 },
};
