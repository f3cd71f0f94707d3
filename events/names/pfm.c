/*
 * Opens libpfm4 with dlopen, and wraps the few calls that pmud makes to it. The library detects only the CPU
 * that it runs on, so the tables here choose its models for any machine.
 */
#include <dlfcn.h>
#include <perfmon/pfmlib.h>

#include "events/names/pfm.h"

#define INTEL(model) "GenuineIntel-6-" model "-*"
#define AMD(family, model) "AuthenticAMD-" family "-" model "-*"
#define ARM(implementer, part) "0x00000000" implementer "0f" part "0-"
#define POWER(version) "0x" version "*"
#define OR "|"

/* The model that has only the few events that Intel keeps the same on every chip. */
#define FALLBACK_MODEL "ix86arch"

/* clang-format off */
/* In both tables, the first row that matches wins. */
static const struct cpu_model {
        const char *cpus;   /* patterns for cpu_id_matches() */
        const char *core;   /* libpfm4's models, of which the first that it has is taken */
        const char *uncore; /* the start of its uncore models' names, or NULL */
        const char *pmu;    /* on a hybrid chip, the core PMU that the row is for */
} cpu_models[] = {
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

static const struct box_model {
        const char *family; /* in sysfs */
        const char *suffix; /* in libpfm4, before the box's number */
        int packed_filters; /* two 32-bit filter registers make up config1 */
        int same_name;      /* libpfm4 calls each box as sysfs does, and `suffix` is one of them */
} box_models[] = {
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

/* clang-format on */

/* libpfm4 gives whole register values; the kernel sets the enable, interrupt and mode bits itself. */
static uint64_t control_bits_of(const char *model)
{
        static const struct {
                const char *models;
                uint64_t bits;
        } rows[] = { { "arm_*|qcom_*", 0xfc000000 }, { "power*|ppc*", 0 }, { "*", 0x530000 } };
        size_t i = 0;

        while (!name_matches(rows[i].models, model))
                i++;
        return rows[i].bits;
}

#define MODELS_MAX 4096 /* the library at hand may have more than its header's PFM_PMU_MAX */

static struct {
        bool tried, ready;
        __typeof__(pfm_initialize) *initialize;
        __typeof__(pfm_strerror) *strerror;
        __typeof__(pfm_get_pmu_info) *get_pmu_info;
        __typeof__(pfm_get_event_info) *get_event_info;
        __typeof__(pfm_get_event_attr_info) *get_event_attr_info;
        __typeof__(pfm_get_event_next) *get_event_next;
        __typeof__(pfm_get_os_event_encoding) *get_os_event_encoding;
        pfm_pmu_info_t *models;
        size_t n_models;
} pfm;

#define BIND(library, function) (pfm.function = dlsym(library, "pfm_" #function))

/* The library takes its settings from the environment, where a user's LIBPFM_FORCE_PMU would mislead it. */
static bool initialize(void)
{
        static char *settings[] = { "LIBPFM_ENCODE_INACTIVE=1", "LIBPFM_DISABLED_PMUS=perf", NULL };
        char **saved = environ;

        environ = settings;
        int r = pfm.initialize();
        environ = saved;
        /* NOTSUPP: it has no model for this CPU, and still has those of others. */
        return r == PFM_SUCCESS || r == PFM_ERR_NOTSUPP;
}

bool pfm_open(void)
{
        if (pfm.tried)
                return pfm.ready;

        void *library = dlopen("libpfm.so.4", RTLD_NOW | RTLD_LOCAL);
        /* The next call tries again, since the daemon may only be out of file descriptors for now. */
        if (!library)
                return false;
        pfm.tried = true;
        pfm.ready = BIND(library, initialize) && BIND(library, strerror) && BIND(library, get_pmu_info) &&
                    BIND(library, get_event_info) && BIND(library, get_event_attr_info) &&
                    BIND(library, get_event_next) && BIND(library, get_os_event_encoding) && initialize();

        for (int i = 0; pfm.ready && i < MODELS_MAX; i++) {
                pfm_pmu_info_t info = { .size = PFM_PMU_INFO_ABI0 }, *slot;

                if (pfm.get_pmu_info((pfm_pmu_t)i, &info) == PFM_SUCCESS &&
                    (slot = APPEND(pfm.models, pfm.n_models)))
                        *slot = info;
        }
        return pfm.ready;
}

static const pfm_pmu_info_t *find_info(const char *name, size_t length)
{
        for (size_t i = 0; i < pfm.n_models; i++) {
                const char *model = pfm.models[i].name;

                if (model && strncasecmp(model, name, length) == 0 && !model[length])
                        return &pfm.models[i];
        }
        return NULL;
}

const char *pfm_find_model(const char *names)
{
        for (;;) {
                size_t length = strcspn(names, "|");
                const pfm_pmu_info_t *info = find_info(names, length);

                if (info || !names[length])
                        return info ? info->name : NULL;
                names += length + 1;
        }
}

/* The model of the core that we run on, or NULL. */
static const char *pfm_detected_model(void)
{
        /* The Pentium 4's registers are not what the kernel takes as config. */
        for (size_t i = 0; i < pfm.n_models; i++)
                if (pfm.models[i].is_present && pfm.models[i].type == PFM_PMU_TYPE_CORE &&
                    !name_matches("ix86arch|netburst*", pfm.models[i].name))
                        return pfm.models[i].name;
        return NULL;
}

/* Returns the number of codes, 0 for an unknown name, or libpfm4's error. */
static int ask_library(const char *prefixed, struct pfm_encoding *ret)
{
        char *full = NULL;
        pfm_pmu_encode_arg_t result = {
                .codes = ret->codes, .count = PFM_CODES_MAX, .fstr = &full, .size = PFM_RAW_ENCODE_ABI0
        };

        *ret = (struct pfm_encoding){ 0 };
        int r = pfm.get_os_event_encoding(prefixed, PFM_PLM3, PFM_OS_NONE, &result);
        if (r != PFM_SUCCESS)
                return r == PFM_ERR_ATTR_VAL || r == PFM_ERR_ATTR_SET || r == PFM_ERR_FEATCOMB ? r : 0;

        const char *mark = strstr(full ?: prefixed, "::") ?: strstr(prefixed, "::");
        snprintf(ret->full_name, sizeof(ret->full_name), "%s", mark + 2);
        free(full);
        return result.count;
}

int pfm_encode(const char *model, const char *name, struct pfm_encoding *ret, const char **problem)
{
        /* Each box of a family asks the same in turn, and libpfm4 would search its tables for each. */
        static struct {
                char prefixed[2 * EVENT_NAME_MAX];
                struct pfm_encoding encoding;
                int result;
        } last;
        char prefixed[sizeof(last.prefixed)];

        snprintf(prefixed, sizeof(prefixed), "%s::%s", model, name);
        if (strcmp(prefixed, last.prefixed) != 0) {
                memcpy(last.prefixed, prefixed, sizeof(prefixed));
                last.result = ask_library(prefixed, &last.encoding);
        }
        *ret = last.encoding;
        if (last.result >= 0)
                return last.result;
        *problem = pfm.strerror(last.result);
        return -EINVAL;
}

void pfm_list(const char *model, void (*visit)(void *context, const char *name, const char *description),
              void *context)
{
        const pfm_pmu_info_t *info = find_info(model, strlen(model));

        for (int index = info ? info->first_event : -1; index >= 0; index = pfm.get_event_next(index)) {
                pfm_event_info_t event = { .size = PFM_EVENT_INFO_ABI0 };
                bool needs_mask = false, has_default = false;

                if (pfm.get_event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS)
                        continue;
                for (int i = 0; i < event.nattrs; i++) {
                        pfm_event_attr_info_t mask = { .size = PFM_ATTR_INFO_ABI0 };
                        char name[EVENT_NAME_MAX + 1];

                        if (pfm.get_event_attr_info(index, i, PFM_OS_NONE, &mask) != PFM_SUCCESS ||
                            mask.type != PFM_ATTR_UMASK)
                                continue;
                        needs_mask = true;
                        has_default |= mask.is_dfl;
                        snprintf(name, sizeof(name), "%s:%s", event.name, mask.name);
                        visit(context, name, mask.desc && *mask.desc ? mask.desc : event.desc);
                }
                if (!needs_mask || has_default)
                        visit(context, event.name, event.desc);
        }
}

static const struct cpu_model *find_cpu_model(const char *id, const struct pmu *core)
{
        const struct cpu_model *row = cpu_models;

        while (row->cpus && !(cpu_id_matches(row->cpus, id) && (!row->pmu || name_is(row->pmu, core->name))))
                row++;
        return row;
}

static const struct cpu_model *bind_core(const struct catalog *catalog, const struct pmu *core,
                                         struct vendor *vendor, struct binding *binding)
{
        char id[CPU_ID_MAX];

        machine_cpu_id(catalog->machine, core, id);
        const struct cpu_model *row = find_cpu_model(id, core);
        bool listed = row->core && strcmp(row->core, FALLBACK_MODEL) != 0;

        /* For a CPU newer than the table, use the library's detection, which only works on a live machine. */
        if (!listed && catalog->machine->live && catalog->n_cores == 1)
                binding->model = pfm_detected_model();
        if (!binding->model && row->core)
                binding->model = pfm_find_model(row->core);
        if (!binding->model || strcmp(binding->model, FALLBACK_MODEL) == 0)
                snprintf(vendor->unknown_cpu, sizeof(vendor->unknown_cpu), "%s",
                         *id ? id : core->model ?: core->compatible ?: "of unknown model");
        binding->has_placeholders = name_after(id, "GenuineIntel");
        if (!binding->model && name_after(id, "GenuineIntel"))
                binding->model = pfm_find_model(FALLBACK_MODEL);
        binding->control_bits = control_bits_of(binding->model ?: "");
        snprintf(binding->prefix, sizeof(binding->prefix), "%s", binding->model ?: "");
        return row;
}

/* All boxes of a family have the same events, so the first box's table serves them all. */
static void bind_box(const struct pmu *pmu, const char *stem, struct binding *binding)
{
        const struct box_model *box = box_models;
        char names[2 * sizeof(binding->prefix)];

        while (box->family && strcmp(box->family, pmu->family) != 0)
                box++;
        if (!box->family)
                return;

        const char *number = name_after(name_after(pmu->name, pmu->family) ?: "", "_") ?: "0";
        snprintf(names, sizeof(names), "%s%s0|%s%s", stem, box->suffix, stem, box->suffix);
        binding->model = pfm_find_model(names);
        binding->is_box = true;
        binding->packed_filters = box->packed_filters;
        if (binding->model && box->same_name)
                snprintf(binding->prefix, sizeof(binding->prefix), "%s", pmu->name);
        else if (binding->model && name_matches("*0", binding->model))
                snprintf(binding->prefix, sizeof(binding->prefix), "%s%s%s", stem, box->suffix, number);
        else if (binding->model)
                snprintf(binding->prefix, sizeof(binding->prefix), "%s", binding->model);
}

const struct vendor *vendor_get(struct catalog *catalog)
{
        const char *stem = NULL;

        if (catalog->vendor || !pfm_open())
                return catalog->vendor;

        struct vendor *vendor = calloc(1, sizeof(*vendor) + catalog->n_pmus * sizeof(struct binding));
        for (size_t i = 0; vendor && i < catalog->n_pmus; i++) {
                if (i < catalog->n_cores)
                        stem = bind_core(catalog, catalog->pmus[i], vendor, &vendor->bindings[i])->uncore;
                else if (stem)
                        bind_box(catalog->pmus[i], stem, &vendor->bindings[i]);
        }
        return catalog->vendor = vendor;
}
