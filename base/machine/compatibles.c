/* Which device-tree nodes are PMUs, and what their drivers call them. */
#include "base/machine/internal.h"

#define PMUV3 "CONFIG_ARM_PMUV3"
#define ARM32 "CONFIG_HW_PERF_EVENTS"

/* clang-format off */
const struct compatible compatibles[] = {
        { "riscv,pmu",                             NODE_RISCV,  "cpu",              "CONFIG_RISCV_PMU_SBI" },

        { "arm,arm1136-pmu",                       NODE_CORE,   "armv6_1136",       ARM32 },
        { "arm,arm1176-pmu",                       NODE_CORE,   "armv6_1176",       ARM32 },
        { "arm,arm11mpcore-pmu",                   NODE_CORE,   "armv6_11mpcore",   ARM32 },
        { "arm,cortex-a[5789]-pmu|arm,cortex-a1[257]-pmu",
                                                   NODE_CORE,   "armv7_*",          ARM32 },
        { "qcom,krait-pmu|qcom,scorpion*-pmu",     NODE_CORE,   "armv7_*",          ARM32 },
        { "arm,armv8-pmuv3|apm,potenza-pmu",       NODE_CORE,   "armv8_pmuv3",      PMUV3 },
        { "arm,cortex-a[3-7]?-pmu|arm,cortex-x1-pmu|arm,neoverse-[en]1-pmu|arm,neoverse-v*-pmu|arm,rainier-pmu",
                                                   NODE_CORE,   "armv8_*",          PMUV3 },
        { "arm,cortex-*-pmu|arm,neoverse-*-pmu|arm,c1-*-pmu",
                                                   NODE_CORE,   "armv9_*",          PMUV3 },
        { "brcm,vulcan-pmu",                       NODE_CORE,   "armv8_brcm_*",     PMUV3 },
        { "cavium,thunder-pmu",                    NODE_CORE,   "armv8_cavium_*",   PMUV3 },
        { "nvidia,denver-pmu|nvidia,carmel-pmu",   NODE_CORE,   "armv8_nvidia_*",   PMUV3 },
        { "samsung,mongoose-pmu",                  NODE_CORE,   "armv8_samsung_*",  PMUV3 },
        { "apple,*storm-pmu|apple,avalanche-pmu|apple,blizzard-pmu",
                                                   NODE_CORE,   "apple_*_pmu",      "CONFIG_APPLE_M1_CPU_PMU" },

        /* Interconnects. */
        { "arm,cci-400-pmu,r1",                    NODE_SINGLE, "CCI_400_r1",       "CONFIG_ARM_CCI400_PMU" },
        { "arm,cci-400-pmu*",                      NODE_SINGLE, "CCI_400",          "CONFIG_ARM_CCI400_PMU" },
        { "arm,cci-500-pmu*",                      NODE_SINGLE, "CCI_500",          "CONFIG_ARM_CCI5xx_PMU" },
        { "arm,cci-550-pmu*",                      NODE_SINGLE, "CCI_550",          "CONFIG_ARM_CCI5xx_PMU" },
        { "arm,ccn-5??",                           NODE_SINGLE, "ccn",              "CONFIG_ARM_CCN" },
        { "arm,cmn-*|arm,ci-700",                  NODE_BOX,    "arm_cmn_",         "CONFIG_ARM_CMN" },
        { "arm,ni-700",                            NODE_BOX,    "arm_ni_",          "CONFIG_ARM_NI" },
        { "arm,smmu-v3-pmcg",                      NODE_BOX,    "smmuv3_pmcg_",     "CONFIG_ARM_SMMU_V3_PMU" },
        { "arm,coresight-pmu",                     NODE_BOX,    "arm_cspmu_",       "CONFIG_ARM_CORESIGHT_PMU_ARCH_SYSTEM_PMU" },
        { "arm,statistical-profiling-extension-*", NODE_BOX,    "arm_spe_",         "CONFIG_ARM_SPE_PMU" },
        { "apm,xgene-pmu-iob",                     NODE_BOX,    "iob",              "CONFIG_XGENE_PMU" },
        { "apm,xgene-pmu-mcb",                     NODE_BOX,    "mcb",              "CONFIG_XGENE_PMU" },

        /* Caches. */
        { "arm,dsu-pmu|arm,dsu-1?0-pmu",           NODE_BOX,    "arm_dsu_",         "CONFIG_ARM_DSU_PMU" },
        { "arm,pl310-cache",                       NODE_SINGLE, "l2c_310",          "CONFIG_CACHE_L2X0_PMU" },
        { "arm,l220-cache",                        NODE_SINGLE, "l2c_220",          "CONFIG_CACHE_L2X0_PMU" },
        { "apm,xgene-pmu-l3c",                     NODE_BOX,    "l3c",              "CONFIG_XGENE_PMU" },
        { "marvell,cn10k-tad-pmu",                 NODE_SINGLE, "tad",              "CONFIG_MARVELL_CN10K_TAD_PMU" },
        { "starfive,jh8100-starlink-pmu",          NODE_SINGLE, "starfive_starlink_pmu", "CONFIG_STARFIVE_STARLINK_PMU" },

        /* Memory controllers. */
        { "apm,xgene-pmu-mc",                      NODE_BOX,    "mc",               "CONFIG_XGENE_PMU" },
        { "amlogic,*-ddr-pmu",                     NODE_SINGLE, "meson_ddr_bw",     "CONFIG_MESON_DDR_PMU" },
        { "fsl,imx6q-mmdc|fsl,imx6qp-mmdc",        NODE_BOX,    "mmdc",             "CONFIG_PERF_EVENTS" },
        { "fsl,imx8*-ddr-pmu",                     NODE_BOX,    "imx8_ddr",         "CONFIG_FSL_IMX8_DDR_PMU" },
        { "fsl,imx9*-ddr-pmu",                     NODE_BOX,    "imx9_ddr",         "CONFIG_FSL_IMX9_DDR_PMU" },
        { "marvell,cn10k-ddr-pmu",                 NODE_BOX,    "mrvl_ddr_pmu_",    "CONFIG_MARVELL_CN10K_DDR_PMU" },

        { "ibm,imc-counters",                      NODE_IMC,    "",                 "CONFIG_PPC_POWERNV" },
        { 0 },
};
/* clang-format on */

const struct compatible *const riscv_compatible = &compatibles[0];

const struct hart_model hart_models[] = {
        { "sifive,fu540|sifive,fu540-c000|sifive,fu540g|sifive,u54|sifive,u54-mc", "SiFive U54", 2 },
        { "sifive,fu740|sifive,fu740-c000|sifive,u74|sifive,u74-mc|sifive,bullet0", "SiFive U74", 2 },
        /* QEMU names only the board. */
        { "sifive,hifive-unleashed-a00", "SiFive U54", 2 },
        { 0 },
};
