/* The tables of models.h: libpfm4's model for each CPU and each kind of box. */
#include "events/tables/models.h"

#define INTEL(model) "GenuineIntel-6-" model "-*"
#define AMD(family, model) "AuthenticAMD-" family "-" model "-*"
#define ARM(implementer, part) "0x00000000" implementer "0f" part "0-"
#define POWER(version) "0x" version "*"
#define OR "|"

/* clang-format off */
const struct cpu_model cpu_models[] = {
        { INTEL("F") OR INTEL("1[67D]"),                        "core" },
        { INTEL("1C") OR INTEL("2[67]") OR INTEL("3[56]"),      "atom" },
        { INTEL("1[AEF]"),                                      "nhm", "nhm_unc" },
        { INTEL("2E"),                                          "nhm_ex" },
        { INTEL("25"),                                          "wsm", "wsm_unc" },
        { INTEL("2C"),                                          "wsm_dp", "wsm_unc" },
        { INTEL("2F"),                                          "wsm_dp" },
        { INTEL("2A"),                                          "snb", "snb_unc" },
        { INTEL("2D"),                                          "snb_ep", "snbep_unc" },
        { INTEL("3A"),                                          "ivb", "ivb_unc" },
        { INTEL("3E"),                                          "ivb_ep", "ivbep_unc" },
        { INTEL("3C") OR INTEL("4[56]"),                        "hsw" },
        { INTEL("3F"),                                          "hsw_ep", "hswep_unc" },
        { INTEL("3D") OR INTEL("47"),                           "bdw" },
        { INTEL("4F") OR INTEL("56"),                           "bdw_ep", "bdx_unc" },
        { INTEL("[4589]E") OR INTEL("A[56]"),                   "skl" },
        { INTEL("55-[5-9A-F]"),                                 "clx", "skx_unc" },
        { INTEL("55"),                                          "skx", "skx_unc" },
        { INTEL("7[DE]") OR INTEL("8[CD]") OR INTEL("A7"),      "icl" },
        { INTEL("6[AC]"),                                       "icx", "icx_unc" },
        { INTEL("8F"),                                          "spr", "spr_unc" },
        { INTEL("CF"),                                          "emr|spr" },
        { INTEL("A[DE]"),                                       "gnr", "gnr_unc" },
        { INTEL("9[7A]") OR INTEL("B[7AF]"),                    "adl_grt", .pmu = "cpu_atom" },
        { INTEL("9[7A]") OR INTEL("B[7AF]"),                    "adl_glc" },
        { INTEL("37") OR INTEL("4[CD]"),                        "slm" },
        { INTEL("5[CF]"),                                       "glm" },
        { INTEL("86"),                                          "tmt" },
        { INTEL("57"),                                          "knl", "knl_unc" },
        { INTEL("85"),                                          "knm", "knm_unc" },
        { INTEL("*"),                                           FALLBACK_MODEL },

        { AMD("16", "2"),                                       "amd64_fam10h_barcelona" },
        { AMD("16", "[456]"),                                   "amd64_fam10h_shanghai" },
        { AMD("16", "[89A]"),                                   "amd64_fam10h_istanbul" },
        { AMD("20", "*"),                                       "amd64_fam14h_bobcat" },
        { AMD("21", "*"),                                       "amd64_fam15h_interlagos", "amd64_fam15h" },
        { AMD("22", "*"),                                       "amd64_fam16h" },
        { AMD("23", "?") OR AMD("23", "[12]?"),                 "amd64_fam17h_zen1" },
        { AMD("23", "*"),                                       "amd64_fam17h_zen2" },
        { AMD("25", "?") OR AMD("25", "[245]?"),                "amd64_fam19h_zen3", "amd64_fam19h_zen3" },
        { AMD("25", "*"),                                       "amd64_fam19h_zen4" },
        { AMD("26", "?") OR AMD("26", "[12467]?"),              "amd64_fam1ah_zen5", "amd64_fam1ah_zen5" },

        { ARM("41", "b76"),                                     "arm_1176" },
        { ARM("41", "c07"),                                     "arm_ac7" },
        { ARM("41", "c08"),                                     "arm_ac8" },
        { ARM("41", "c09"),                                     "arm_ac9" },
        { ARM("41", "c0f"),                                     "arm_ac15" },
        { ARM("41", "d03"),                                     "arm_ac53" },
        { ARM("41", "d05"),                                     "arm_ac55" },
        { ARM("41", "d07"),                                     "arm_ac57" },
        { ARM("41", "d08"),                                     "arm_ac72|arm_ac57" },
        { ARM("41", "d0b"),                                     "arm_ac76" },
        { ARM("41", "d0c"),                                     "arm_n1" },
        { ARM("41", "d49"),                                     "arm_n2" },
        { ARM("41", "d8e"),                                     "arm_n3" },
        { ARM("41", "d40"),                                     "arm_v1" },
        { ARM("41", "d4f"),                                     "arm_v2" },
        { ARM("41", "d84"),                                     "arm_v3" },
        { ARM("42", "516") OR ARM("43", "0af"),                 "arm_thunderx2", "tx2" },
        { ARM("46", "001"),                                     "arm_a64fx" },
        { ARM("46", "003"),                                     "arm_monaka" },
        { ARM("48", "d01"),                                     "arm_kunpeng", "hisi" },
        { ARM("50", "000"),                                     "arm_xgene" },

        { POWER("003f") OR POWER("004a"),                       "power7" },
        { POWER("004[bcd]"),                                    "power8" },
        { POWER("004e"),                                        "power9" },
        { POWER("008[02]"),                                     "power10" },
        { 0 },
};

const struct box_model box_models[] = {
        { "amd_l3",          "_l3" },
        { "amd_nb",          "_nb" },
        { "hisi_ddrc",       "_sccl1_ddrc", .same_name = 1 },
        { "hisi_hha",        "_sccl1_hha2", .same_name = 1 },
        { "hisi_l3c",        "_sccl1_l3c8", .same_name = 1 },
        { "uncore",          "" },
        { "uncore_cbox",     "_cbo", 1 },
        { "uncore_ccpi2",    "_ccpi" },
        { "uncore_cha",      "_cha", 1 },
        { "uncore_dmc",      "_dmc" },
        { "uncore_edc_eclk", "_edc_eclk" },
        { "uncore_edc_uclk", "_edc_uclk" },
        { "uncore_ha",       "_ha" },
        { "uncore_iio",      "_iio" },
        { "uncore_imc",      "_imc" },
        { "uncore_imc_uclk", "_imc_uclk" },
        { "uncore_irp",      "_irp" },
        { "uncore_l3c",      "_llc" },
        { "uncore_m2m",      "_m2m" },
        { "uncore_m2pcie",   "_m2pcie" },
        { "uncore_m3upi",    "_m3upi" },
        { "uncore_pcu",      "_pcu" },
        { "uncore_qpi",      "_qpi" },
        { "uncore_r2pcie",   "_r2pcie" },
        { "uncore_r3qpi",    "_r3qpi" },
        { "uncore_sbox",     "_sbo" },
        { "uncore_ubox",     "_ubo" },
        { "uncore_upi",      "_upi" },
        { 0 },
};

const struct core_kind core_kinds[] = {
        { "cpu_lowpower", "LowPower_Atom", "arrowlake_crestmont_*" },
        { "cpu_atom",     "Atom",          "*_*mont_core*|*_*wolf_core*" },
        { "cpu_core",     "Core",          "*_*cove_core*" },
        { 0 },
};

#define X86 "GenuineIntel-*|AuthenticAMD-*"

const struct usual_field usual_fields[] = {
        { "AuthenticAMD-*", { "event",       0, 0xf000000ff } },
        { X86,              { "event",       0, 0xff } },
        { X86,              { "umask",       0, 0xff00 } },
        { X86,              { "edge",        0, 1 << 18 } },
        { X86,              { "inv",         0, 1 << 23 } },
        { X86,              { "cmask",       0, 0xff000000 } },
        { "GenuineIntel-*", { "any",         0, 1 << 21 } },
        { "GenuineIntel-*", { "ldlat",       1, 0xffff } },
        { "GenuineIntel-*", { "frontend",    1, 0xffffff } },
        { "GenuineIntel-*", { "offcore_rsp", 1, UINT64_MAX } },
        { "?*",             { "event",       0, UINT64_MAX } },
        { 0 },
};

const struct control_bits control_bits[] = {
        { "arm_*|qcom_*", 0xfc000000 },
        { "power*|ppc*",  0 },
        { "*",            0x530000 },
        { 0 },
};

const struct fixed_code fixed_codes[] = {
        { "unhalted_reference_cycles|cpu_clk_unhalted.ref_tsc", 0x0300 },
        { "topdown.slots|topdown_m.slots",                      0x0400 },
        { 0 },
};
/* clang-format on */
