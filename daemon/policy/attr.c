#include "daemon/policy/attr.h"
#include "base/events/generic_aliases.h"
#include "base/text.h"

/* On Intel cores with a `slots` alias, event 0 is no event but a name for a special register. */
#define INTEL_SELECTOR_MASK 0xffff
#define INTEL_SLOTS 0x0400
#define INTEL_METRIC_MASK 0x80ff
#define INTEL_METRIC 0x8000

static bool is_generic(const struct perf_event_attr *attr)
{
        return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
}

static bool field_is_set(const struct perf_event_attr *attr, const struct pmu *pmu, const char *field)
{
        uint64_t mask[3];

        return pmu && !is_generic(attr) && pmu_field_mask(pmu, field, mask) &&
               ((attr->config & mask[0]) || (attr->config1 & mask[1]) || (attr->config2 & mask[2]));
}

static void set_flag(struct perf_event_attr *attr, const struct pmu *pmu, const char *field, bool on)
{
        uint64_t mask[3];

        if (pmu_field_mask(pmu, field, mask))
                attr->config1 = on ? attr->config1 | mask[1] : attr->config1 & ~mask[1];
}

static bool is_topdown(const struct perf_event_attr *attr, const struct pmu *pmu, uint64_t mask,
                       uint64_t value)
{
        return !is_generic(attr) && (attr->config & mask) == value && pmu_find_alias(pmu, "slots");
}

static int check_encoding(const struct perf_event_attr *attr, const struct event *event,
                          const struct event_part *part, struct pmud_error *error)
{
        const struct pmu *pmu = part->pmu;

        if ((pmu && pmu->traces) || attr->type == PERF_TYPE_TRACEPOINT ||
            attr->type == PERF_TYPE_BREAKPOINT ||
            (attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_BPF_OUTPUT))
                return pmud_fail(error, -EACCES, "not-a-counter",
                                 "\"%s\" traces or samples, and pmud only counts; use perf for it",
                                 event->name);
        if (event->kind != EVENT_CORE)
                return 0;

        if (field_is_set(attr, pmu, "any"))
                return pmud_fail(
                        error, -EACCES, "any-thread",
                        "\"%s\" would count whoever runs on the core's other hardware thread; drop its `any` bit",
                        event->name);
        if (part->unsampled)
                return pmud_fail(error, -EOPNOTSUPP, "only-sampled",
                                 "\"%s\" works only when it is sampled, and pmud only counts; "
                                 "count %s, or sample it with `perf mem`",
                                 event->name, part->unsampled);
        if (is_topdown(attr, pmu, INTEL_METRIC_MASK, INTEL_METRIC))
                return pmud_fail(
                        error, -EOPNOTSUPP, "topdown-metric",
                        "\"%s\" is a topdown metric: its register holds 8-bit fractions of `slots`, not a count, "
                        "and the kernel clears it at every read; count the plain events behind it, such as "
                        "uops_retired.slots (r02c2) and topdown.backend_bound_slots (r02a4)",
                        event->name);
        return 0;
}

static int set_modes(struct perf_event_attr *attr, const struct event *event, const struct core *core,
                     const struct attr_rules *rules, struct pmud_error *error)
{
        unsigned both = EVENT_USER | EVENT_KERNEL, modes = event->modes ?: EVENT_USER;

        if (attr->type == PERF_TYPE_SOFTWARE && software_happens_in_kernel(attr->config))
                return event->modes != EVENT_USER
                               ? 0
                               : pmud_fail(error, -EINVAL, "bad-syntax",
                                           "\"%s\" happens only in the kernel; drop :u", event->name);

        if (event->kind == EVENT_UNCORE || (core && core->filter == FILTER_NONE)) {
                if (event->modes && event->modes != both)
                        return pmud_fail(
                                error, -EOPNOTSUPP, "no-mode-filter",
                                "the PMU of \"%s\" cannot tell user mode from kernel mode; drop the modifier",
                                event->name);
                if (event->kind == EVENT_UNCORE || (rules->implicit_kernel && !event->modes))
                        return 0;
                return policy_require(rules->rights, RIGHT_KERNEL, event->name, error);
        }

        attr->exclude_user = !(modes & EVENT_USER);
        attr->exclude_kernel = !(modes & EVENT_KERNEL);
        attr->exclude_hv = 1;
        attr->exclude_guest = core && core->filter == FILTER_MODES_NO_GUEST;
        return attr->exclude_kernel ? 0 : policy_require(rules->rights, RIGHT_KERNEL, event->name, error);
}

/* An event that has no row stays generic, and the kernel refuses it. */
static void replace_generic(struct perf_event_attr *attr, const struct pmu *pmu)
{
        for (const struct arm_generic *row = arm_generics; row < arm_generics + ARRAY_SIZE(arm_generics);
             row++)
                if (row->type == attr->type && row->config == (uint32_t)attr->config &&
                    pmu_find_alias(pmu, row->alias)) {
                        attr->type = pmu->type;
                        attr->config = row->code;
                        return;
                }
}

int attr_make(struct perf_event_attr *attr, const struct event *event, const struct event_part *part,
              const struct core *core, const struct attr_rules *rules, struct pmud_error *error)
{
        *attr = (struct perf_event_attr){
                .size = sizeof(*attr),
                .type = part->type,
                .config = part->config[0],
                .config1 = part->config[1],
                .config2 = part->config[2],
                .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        };
        if (core) {
                if (core->no_generic_events && is_generic(attr))
                        replace_generic(attr, part->pmu);
                /* One spelling for one event, so that feeds can share it. */
                if (attr->type == PERF_TYPE_RAW)
                        attr->type = part->pmu->type;
                /* Values have 64 bits anyway, and a long counter would take two registers or fail. */
                set_flag(attr, part->pmu, "long", false);
                set_flag(attr, part->pmu, "rdpmc", false);
        }

        int r = check_encoding(attr, event, part, error);
        return r < 0 ? r : set_modes(attr, event, core, rules, error);
}

void attr_want_register(struct perf_event_attr *attr, const struct pmu *pmu)
{
        set_flag(attr, pmu, "rdpmc", true);
}

const char *attr_why_not_inline(const struct perf_event_attr *attr, const struct pmu *pmu)
{
        if (attr->type == PERF_TYPE_SOFTWARE)
                return "is a software event, which has no register";
        /* The kernel's page would name the cycle counter for it. */
        if (field_is_set(attr, pmu, "firmware"))
                return "is counted by firmware, and has no register";
        if (is_topdown(attr, pmu, INTEL_SELECTOR_MASK, INTEL_SLOTS))
                return "has a register that the kernel clears without saying so";
        return NULL;
}

bool attr_takes_counter(const struct perf_event_attr *attr, const struct pmu *pmu)
{
        return pmu && pmu->kind == PMU_CORE && !field_is_set(attr, pmu, "firmware");
}

void attr_publish(struct pmud_page_counter *counter, const struct event *event, const struct pmu *pmu,
                  const struct perf_event_attr *attr)
{
        *counter = (struct pmud_page_counter){
                .scale = event->scale,
                .config = { attr->config, attr->config1, attr->config2 },
                .type = attr->type,
                .flags = (attr->exclude_user ? 0 : PMUD_COUNTS_USER) |
                         (attr->exclude_kernel ? 0 : PMUD_COUNTS_KERNEL) |
                         (event->kind == EVENT_SOFTWARE ? PMUD_COUNTS_SOFTWARE : 0) |
                         (event->snapshot ? PMUD_COUNTS_SNAPSHOT : 0),
        };
        text_copy(counter->name, sizeof(counter->name), event->name);
        text_copy(counter->unit, sizeof(counter->unit), event->unit);
        if (pmu)
                text_copy(counter->pmu, sizeof(counter->pmu),
                          event->kind == EVENT_UNCORE && event->n_parts > 1 ? pmu->family : pmu->name);
}
