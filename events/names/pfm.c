/* Opens libpfm4 with dlopen, and wraps the few calls that pmud makes to it. */
#include <dlfcn.h>
#include <perfmon/pfmlib.h>
#include <string.h>

#include "events/names/internal.h"
#include "events/names/pfm.h"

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
        /* A failure may pass, as when the daemon is out of file descriptors. */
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
        for (size_t i = 0; i < pfm.n_models; i++)
                if (strncasecmp(pfm.models[i].name, name, length) == 0 && !pfm.models[i].name[length])
                        return &pfm.models[i];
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

const char *pfm_detected_model(void)
{
        /* The Pentium 4's registers are not what the kernel takes as config. */
        for (size_t i = 0; i < pfm.n_models; i++)
                if (pfm.models[i].is_present && pfm.models[i].type == PFM_PMU_TYPE_CORE &&
                    !name_matches("ix86arch|netburst*", pfm.models[i].name))
                        return pfm.models[i].name;
        return NULL;
}

int pfm_encode(const char *model, const char *name, struct pfm_encoding *ret, const char **problem)
{
        char prefixed[2 * EVENT_NAME_MAX], *full = NULL;
        pfm_pmu_encode_arg_t result = {
                .codes = ret->codes, .count = PFM_CODES_MAX, .fstr = &full, .size = PFM_RAW_ENCODE_ABI0
        };

        *ret = (struct pfm_encoding){ 0 };
        snprintf(prefixed, sizeof(prefixed), "%s::%s", model, name);
        int r = pfm.get_os_event_encoding(prefixed, PFM_PLM3, PFM_OS_NONE, &result);
        if (r == PFM_SUCCESS) {
                const char *mark = full ? strstr(full, "::") : NULL;

                snprintf(ret->full_name, sizeof(ret->full_name), "%s", mark ? mark + 2 : name);
                free(full);
                return result.count;
        }
        if (r != PFM_ERR_ATTR_VAL && r != PFM_ERR_ATTR_SET && r != PFM_ERR_FEATCOMB)
                return 0;
        *problem = pfm.strerror(r);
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
