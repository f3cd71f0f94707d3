/* Builds the perf_event_attr of an event, and applies the policy to it. plan.h has the terms. */
#include <time.h>

#include "base/counter.h"
#include "base/text.h"
#include "base/util.h"
#include "daemon/policy/plan.h"
#include "events/names/names.h"

static const struct event_quirk *find_quirk(struct pmud_encoding encoding, const struct pmu *pmu,
                                            unsigned effect)
{
        return pmu && pmu->kind == PMU_CORE && !type_is_generic(encoding.type)
                       ? event_quirk_find(pmu, encoding.config, effect)
                       : NULL;
}

/* Sets or clears a flag in config1, if the PMU has one of that name. */
static void set_flag(struct perf_event_attr *attr, const struct pmu *pmu, const char *field, bool on)
{
        uint64_t mask[3];

        if (pmu_field_mask(pmu, field, mask))
                attr->config1 = on ? attr->config1 | mask[1] : attr->config1 & ~mask[1];
}

static int check_encoding(const struct perf_event_attr *attr, const struct event *event,
                          const struct event_part *part, const struct attr_rules *rules,
                          struct pmud_error *error)
{
        const struct pmu *pmu = part->pmu;

        if ((pmu && pmu->traces) || (attr->type == PERF_TYPE_TRACEPOINT && !event->traced) ||
            attr->type == PERF_TYPE_BREAKPOINT ||
            (attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_BPF_OUTPUT))
                return pmud_fail(error, -EACCES, "not-a-counter",
                                 "\"%s\" traces or samples, and pmud only counts; use perf for it",
                                 event->name);

        const struct event_quirk *quirk = find_quirk(encoding_of(attr), pmu, QUIRK_REFUSED);
        if (quirk && !(rules->has_leaders && (quirk->effects & QUIRK_HAS_LEADER)))
                return pmud_fail(error, quirk->code, quirk->reason, "\"%s\" %s", event->name, quirk->why);
        if (part->unsampled)
                return pmud_fail(error, -EOPNOTSUPP, "only-sampled",
                                 "\"%s\" works only when it is sampled, and pmud only counts; "
                                 "count %s, or sample it with `perf mem`",
                                 event->name, part->unsampled);
        return 0;
}

static int set_modes(struct perf_event_attr *attr, const struct event *event, const struct core *core,
                     const struct attr_rules *rules, struct pmud_error *error)
{
        unsigned both = EVENT_USER | EVENT_KERNEL, modes = event_modes(event);

        if (event->traced)
                return policy_require(rules->rights, RIGHT_INTERRUPTS, event->name, error);
        /*
         * Every spelling of a clock counts the same, so each gets the modes that need no right. A daemon
         * without privilege can count only the faults of user mode, and the counter's modes then say so.
         */
        if (event->any_mode || (event->is_fault && !event->modes && rules->no_kernel_mode))
                modes = EVENT_USER;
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
        /* Without a modifier, only faults count the kernel. getrusage tells any thread as much. */
        return attr->exclude_kernel || !event->modes
                       ? 0
                       : policy_require(rules->rights, RIGHT_KERNEL, event->name, error);
}

/*
 * Replaces a generic event with the PMU's own code for it. Without one it stays generic, and the kernel
 * refuses it.
 */
static void replace_generic(struct perf_event_attr *attr, const struct core *core)
{
        for (size_t i = 0; i < N_GENERIC_ALIASES && type_is_generic(attr->type); i++)
                if (core->aliased[i] && generic_aliases[i].generic == GENERIC_ID(attr->type, attr->config)) {
                        attr->type = core->pmu->type;
                        attr->config = core->aliased[i];
                }
}

int attr_make(struct perf_event_attr *attr, const struct event *event, const struct event_part *part,
              const struct core *core, const struct attr_rules *rules, struct pmud_error *error)
{
        *attr = encoding_attr(&(struct pmud_encoding){
                part->type, 0, { part->config[0], part->config[1], part->config[2] } });
        if (core) {
                if (core->no_generic_events)
                        replace_generic(attr, core);
                /* One spelling for one event, so that feeds can share it. */
                if (attr->type == PERF_TYPE_RAW)
                        attr->type = part->pmu->type;
                /*
                 * Only the daemon sets Arm's flags. Values have 64 bits anyway, and `long` would take two
                 * registers or fail.
                 */
                set_flag(attr, part->pmu, "long", false);
                set_flag(attr, part->pmu, "rdpmc", false);
        }

        int r = check_encoding(attr, event, part, rules, error);
        return r < 0 ? r : set_modes(attr, event, core, rules, error);
}

void attr_want_register(struct perf_event_attr *attr, const struct pmu *pmu)
{
        set_flag(attr, pmu, "rdpmc", true);
}

const char *attr_why_not_inline(const struct perf_event_attr *attr, const struct pmu *pmu)
{
        const struct event_quirk *quirk = find_quirk(encoding_of(attr), pmu, QUIRK_NOT_INLINE);

        if (type_is_software(attr->type))
                return "is a software event, which has no register";
        return quirk ? quirk->why : NULL;
}

bool encoding_takes_counter(const struct pmud_encoding *encoding, const struct pmu *pmu)
{
        return pmu && pmu->kind == PMU_CORE && !find_quirk(*encoding, pmu, QUIRK_TAKES_NO_COUNTER);
}

static uint32_t generic_of(const struct event_part *part, const struct core *core,
                           const struct perf_event_attr *attr)
{
        if (part && (type_is_generic(part->type) || type_is_software(part->type)))
                return GENERIC_ID(part->type, part->config[0]);
        for (size_t i = 0; core && i < N_GENERIC_ALIASES; i++)
                if (core->aliased[i] && core->aliased[i] == attr->config && !attr->config1 && !attr->config2)
                        return generic_aliases[i].generic;
        return 0;
}

void attr_publish(struct pmud_page_counter *counter, const struct event *event, const struct event_part *part,
                  const struct core *core, const struct perf_event_attr *attr)
{
        const struct pmu *pmu = part ? part->pmu : NULL;

        *counter = (struct pmud_page_counter){
                .id.encoding = encoding_of(attr),
                .scale = event->scale,
                .generic = generic_of(part, core, attr),
                .item = event->item,
                .flags = (event->kind == EVENT_UNCORE ? PMUD_COUNTS_UNCORE : 0) |
                         (event->kind == EVENT_SOFTWARE ? PMUD_COUNTS_SOFTWARE : 0) |
                         (event->snapshot ? PMUD_COUNTS_SNAPSHOT : 0),
        };
        counter->id.encoding.excludes &= PMUD_EXCLUDES_USER | (event->any_mode ? 0 : PMUD_EXCLUDES_KERNEL);
        text_copy(counter->name, sizeof(counter->name), event->name);
        text_copy(counter->unit, sizeof(counter->unit), event->unit);
        if (pmu)
                text_copy(counter->id.pmu, sizeof(counter->id.pmu),
                          event->kind == EVENT_UNCORE && event->n_parts > 1 ? pmu->family : pmu->name);
}

const char *counters_method(const struct pmud_page_counter *counters, size_t count)
{
        size_t by_read = 0;

        for (size_t i = 0; i < count; i++)
                by_read += counters[i].method == PMUD_METHOD_READ;
        if (by_read > 0)
                return by_read == count ? "read" : "mixed";
        return count > 0 && counters[0].method == PMUD_METHOD_FEED ? "feed" : "inline";
}

/*
 * The software events that rise by one at a time. The two clocks do not: they add nanoseconds, and sample by
 * a timer.
 */
static const uint64_t counted_by_ones[] = {
        PERF_COUNT_SW_PAGE_FAULTS,      PERF_COUNT_SW_PAGE_FAULTS_MIN,  PERF_COUNT_SW_PAGE_FAULTS_MAJ,
        PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS,   PERF_COUNT_SW_CGROUP_SWITCHES,
        PERF_COUNT_SW_ALIGNMENT_FAULTS, PERF_COUNT_SW_EMULATION_FAULTS,
};

/* The clocksources that the vDSO can read: x86 and its hypervisors, Arm, RISC-V and POWER. */
static const char *const inline_clocksources[] = {
        "tsc",
        "tsc-early",
        "kvm-clock",
        "hyperv_clocksource_tsc_page",
        "arch_sys_counter",
        "riscv_clocksource",
        "timebase",
};

bool ring_can_count(const struct perf_event_attr *attr)
{
        for (size_t i = 0; attr->type == PERF_TYPE_SOFTWARE && i < ARRAY_SIZE(counted_by_ones); i++)
                if (attr->config == counted_by_ones[i])
                        return true;
        return false;
}

void ring_attr_count(struct perf_event_attr *attr)
{
        attr->sample_period = 1;
        attr->sample_type = PERF_SAMPLE_READ;
        attr->read_format = 0;
        attr->write_backward = 1;
        /*
         * Avoid wake-ups, since each is an interrupt and nobody waits. The kernel caps this at the ring's
         * size.
         */
        attr->watermark = 1;
        attr->wakeup_watermark = INT32_MAX;
}

struct perf_event_attr ring_attr_clock(void)
{
        struct perf_event_attr attr = encoding_attr(
                &(struct pmud_encoding){ PERF_TYPE_SOFTWARE, 0, { PERF_COUNT_SW_CONTEXT_SWITCHES } });

        ring_attr_count(&attr);
        attr.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_READ;
        attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
        attr.context_switch = attr.sample_id_all = 1;
        /*
         * An enabled event writes the last two records of a switch even while its leader is off, which would
         * put the ring out of step. The client enables the whole group, leader first.
         */
        attr.disabled = 1;
        return attr;
}

void ring_attr_join(struct perf_event_attr *attr)
{
        /* The kernel wants one time source for a whole group, and task-clock needs this one. */
        attr->use_clockid = 1;
        attr->clockid = CLOCK_MONOTONIC_RAW;
}

bool ring_clocksource_is_inline(const char *name)
{
        for (size_t i = 0; i < ARRAY_SIZE(inline_clocksources); i++)
                if (strcmp(name, inline_clocksources[i]) == 0)
                        return true;
        return false;
}
