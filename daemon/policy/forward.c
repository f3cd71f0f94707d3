#include <inttypes.h>

#include "base/text.h"
#include "daemon/policy/plan.h"

#define ATTR_SIZE_MAX 4096 /* the kernel's limit is a page */
#define READ_FORMATS 0x1f  /* both times, the id, the group, and lost records */
#define KNOWN_FLAGS \
        (PERF_FLAG_FD_NO_GROUP | PERF_FLAG_FD_OUTPUT | PERF_FLAG_PID_CGROUP | PERF_FLAG_FD_CLOEXEC)

/* As in the kernel, a shorter attr is filled up with zeros, and a longer one must end in them. */
static int read_attr(struct perf_event_attr *asked, const struct forward_request *request,
                     struct pmud_error *error)
{
        const uint8_t *bytes = request->attr;
        bool fits = request->size >= PERF_ATTR_SIZE_VER0 && request->size <= ATTR_SIZE_MAX;

        for (size_t i = sizeof(*asked); fits && i < request->size; i++)
                fits = bytes[i] == 0;
        if (!fits)
                return pmud_fail(error, -E2BIG, "bad-attr",
                                 "the attr has %zu bytes, and pmud knows those of %d to %zu; "
                                 "set its size, and leave newer fields at 0",
                                 request->size, PERF_ATTR_SIZE_VER0, sizeof(*asked));
        memcpy(asked, bytes, request->size < sizeof(*asked) ? request->size : sizeof(*asked));
        return 0;
}

static void copy_allowed_fields(struct perf_event_attr *attr, const struct perf_event_attr *asked)
{
        attr->size = sizeof(*attr);
        attr->type = asked->type;
        attr->config = asked->config;
        attr->config1 = asked->config1;
        attr->config2 = asked->config2;
        attr->read_format = asked->read_format & READ_FORMATS;
        attr->disabled = asked->disabled;
        attr->pinned = asked->pinned;
        attr->inherit = asked->inherit;
        attr->inherit_thread = asked->inherit_thread;
        attr->enable_on_exec = asked->enable_on_exec;
        attr->remove_on_exec = asked->remove_on_exec;
        attr->exclude_user = asked->exclude_user;
        attr->exclude_kernel = asked->exclude_kernel;
        attr->exclude_hv = asked->exclude_hv;
        attr->exclude_idle = asked->exclude_idle;
        attr->exclude_host = asked->exclude_host;
        attr->exclude_guest = asked->exclude_guest;
}

static int check_other_fields(struct perf_event_attr asked, const char *name, struct pmud_error *error)
{
        struct perf_event_attr allowed = { 0 };

        if (asked.sample_period || asked.precise_ip)
                return pmud_fail(
                        error, -EOPNOTSUPP, "not-a-counter",
                        "\"%s\" is to be sampled, and pmud only counts; use perf for it, with privilege",
                        name);
        if (asked.exclusive)
                return pmud_fail(error, -EACCES, "exclusive",
                                 "\"%s\" asks for the whole PMU, which pmud shares out; drop `exclusive`",
                                 name);

        copy_allowed_fields(&allowed, &asked);
        asked.size = allowed.size;
        asked.sample_type = asked.wakeup_events = asked.clockid = 0;
        asked.freq = asked.watermark = asked.sample_id_all = asked.use_clockid = asked.inherit_stat = 0;
        asked.exclude_callchain_kernel = asked.exclude_callchain_user = 0;
        /* The attr has no padding: even its reserved bits are fields. */
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison) */
        if (memcmp(&asked, &allowed, sizeof(asked)) != 0)
                return pmud_fail(
                        error, -EINVAL, "not-a-counter",
                        "the attr of \"%s\" asks for records, or has a field that pmud does not know; "
                        "ask only for a count",
                        name);
        return 0;
}

static const struct pmu *find_pmu(const struct machine *machine, uint32_t type)
{
        for (size_t i = 0; i < machine->n_pmus; i++)
                if (machine->pmus[i]->has_type && machine->pmus[i]->type == type)
                        return machine->pmus[i];
        return NULL;
}

static void name_event(char *name, size_t size, const struct perf_event_attr *attr, const struct pmu *pmu)
{
        uint64_t config = type_is_generic(attr->type) ? (uint32_t)attr->config : attr->config;
        const char *generic =
                attr->type == PERF_TYPE_TRACEPOINT ? NULL : event_generic_name(attr->type, config);

        if (generic)
                text_copy(name, size, generic);
        else if (pmu)
                snprintf(name, size, "%s/config=0x%" PRIx64 "/", pmu->name, config);
        else
                snprintf(name, size, "type=%" PRIu32 ",config=0x%" PRIx64, attr->type, config);
}

/* Whether the kernel might give the event to this kind of core. */
static bool may_count_on(const struct perf_event_attr *attr, const struct core *core)
{
        if (!core->pmu)
                return false;
        if (type_is_generic(attr->type))
                return attr->config >> 32 == 0 || attr->config >> 32 == core->pmu->type;
        return attr->type == PERF_TYPE_RAW || attr->type == core->pmu->type;
}

/* Applies the policy as if a lease had named the event. `core` is NULL for any PMU but a core's. */
static int check_policy(struct forward_plan *plan, const struct pmu *pmu, const struct core *core,
                        struct attr_rules rules, struct pmud_error *error)
{
        const struct perf_event_attr *attr = &plan->attr;
        struct event_part part = { pmu, attr->type, { attr->config, attr->config1, attr->config2 } };
        char name[sizeof(plan->counter.name)];
        struct event event = { name, core ? EVENT_CORE : EVENT_SOFTWARE, .scale = 1, .unit = "",
                               .n_parts = 1 };
        struct perf_event_attr judged;

        text_copy(name, sizeof(name), plan->counter.name);
        event.parts = &part;
        event.any_mode = event_is_software(&event, PERF_COUNT_SW_CPU_CLOCK) ||
                         event_is_software(&event, PERF_COUNT_SW_TASK_CLOCK);
        /* Where the event or the PMU cannot choose modes, no modifier means both. */
        if (core ? core->filter == FILTER_NONE : software_happens_in_kernel(attr->config))
                event.modes = core && (attr->exclude_user || attr->exclude_kernel) ? EVENT_USER : 0;
        else
                event.modes = attr->exclude_kernel ? EVENT_USER : EVENT_USER | EVENT_KERNEL;
        rules.has_leaders = true; /* the program builds its own groups, and the kernel checks them */

        int r = attr_make(&judged, &event, &part, core, &rules, error);
        if (r < 0)
                return r;
        if (judged.exclude_kernel && !(rules.rights & RIGHT(KERNEL)))
                plan->attr.exclude_kernel = plan->attr.exclude_hv = 1;

        attr_publish(&plan->counter, &event, &part, core, attr);
        plan->counter.method = PMUD_METHOD_READ;
        plan->counter.parts = 1;
        return 0;
}

static int check_cores(struct forward_plan *plan, const struct forward_request *request,
                       const struct cores *cores, struct pmud_error *error)
{
        int r = pmud_fail(error, -ENOENT, "no-such-counter",
                          "no core's PMU here takes \"%s\"; `pmuctl status` shows what this machine counts",
                          plan->counter.name);

        for (const struct core *core = cores->kinds; core < cores->kinds + cores->count; core++) {
                uint64_t mask[3];

                if (!may_count_on(&plan->attr, core))
                        continue;
                if (core->broken.code)
                        return pmud_fail(error, -ENOENT, core->broken.reason, "%s", core->broken.message);
                if ((r = check_policy(plan, core->pmu, core, request->rules, error)) < 0)
                        return r;
                if (request->no_registers && pmu_field_mask(core->pmu, "rdpmc", mask))
                        plan->attr.config1 &= ~mask[1];
        }
        return r;
}

/*
 * A pinned event is never multiplexed, so a program that pins need not look at the times, and the bit cannot
 * just be dropped. But on any thread other than the caller's it could outrank a lease that comes later.
 */
static int check_pinning(struct forward_plan *plan, const struct forward_request *request,
                         struct pmud_error *error)
{
        if (plan->attr.pinned && (!request->own_thread || plan->attr.inherit)) {
                if (!(plan->attr.read_format & PERF_FORMAT_TOTAL_TIME_ENABLED) ||
                    !(plan->attr.read_format & PERF_FORMAT_TOTAL_TIME_RUNNING))
                        return pmud_fail(error, -EACCES, "pinned",
                                         "\"%s\" would be pinned on other threads, ahead of their leases; "
                                         "drop `pinned`, or read it with its enabled and running times",
                                         plan->counter.name);
                plan->attr.pinned = 0;
        }
        return 0;
}

int forward_plan_make(struct forward_plan *plan, const struct forward_request *request,
                      const struct machine *machine, const struct cores *cores, struct pmud_error *error)
{
        struct perf_event_attr asked = { 0 };
        char *name = plan->counter.name;

        memset(plan, 0, sizeof(*plan));
        int r = read_attr(&asked, request, error);
        if (r < 0)
                return r;

        const struct pmu *pmu = find_pmu(machine, asked.type);
        copy_allowed_fields(&plan->attr, &asked);
        name_event(name, sizeof(plan->counter.name), &asked, pmu);
        if ((r = policy_require(request->rules.rights, RIGHT_LEASE, NULL, error)) < 0)
                return r;
        if ((request->flags & ~(uint64_t)KNOWN_FLAGS) || request->cpu < -1)
                return pmud_fail(error, -EINVAL, "bad-attr",
                                 "the flags or the CPU for \"%s\" mean nothing; see perf_event_open(2)",
                                 name);
        if (request->flags & (PERF_FLAG_PID_CGROUP | PERF_FLAG_FD_OUTPUT))
                return pmud_fail(
                        error, -EACCES, "not-your-thread",
                        "\"%s\" is for a cgroup or another event's ring; ask only for a thread's count",
                        name);

        if (asked.type == PERF_TYPE_SOFTWARE || asked.type == PERF_TYPE_TRACEPOINT ||
            asked.type == PERF_TYPE_BREAKPOINT || (pmu && pmu->traces))
                r = check_policy(plan, pmu, NULL, request->rules, error);
        else if (pmu && pmu->kind != PMU_CORE)
                r = pmud_fail(
                        error, -EACCES, "needs-feed",
                        "\"%s\" belongs to a socket or a CPU, not to a thread; read it with `pmuctl watch`",
                        name);
        else
                r = check_cores(plan, request, cores, error);
        return r ?: check_other_fields(asked, name, error) ?: check_pinning(plan, request, error);
}
