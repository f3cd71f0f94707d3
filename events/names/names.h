/* Turns event names into encodings. Its only I/O is to read event files and the machine's root. */
#pragma once

#include <linux/perf_event.h>

#include "base/counter.h"
#include "base/machine/machine.h"

#define EVENT_LIST_MAX 4096 /* bytes in a list as typed */

enum event_kind {
        EVENT_TICKS, /* has no parts */
        EVENT_SOFTWARE,
        EVENT_CORE,
        EVENT_UNCORE,
};

enum {
        EVENT_USER = 1 << 0,
        EVENT_KERNEL = 1 << 1,
};

/*
 * The software events that are sums of tracepoints. Their one part has PERF_TYPE_TRACEPOINT and one of these
 * as its config; the daemon knows which tracepoints that stands for.
 */
enum traced {
        TRACED_INTERRUPTS,
        TRACED_SOFTIRQS,
        N_TRACED,
};

/* What to open on one PMU instance. */
struct event_part {
        const struct pmu *pmu; /* NULL only for a software event on a root that lists no software PMU */
        uint32_t type;
        uint64_t config[3]; /* a generic event on hybrid cores carries its PMU's type in bits 32-63 */
        /* Set if this encoding counts only when sampled: the name of an event to count instead. */
        const char *unsampled;
};

struct event {
        char *name; /* as typed and trimmed, or its name= term */
        enum event_kind kind;
        unsigned modes;   /* as the modifiers ask; 0 when there are none */
        bool kernel_only; /* such as context-switches: always with the kernel, and `:u` is refused */
        bool any_mode;    /* the clocks: the kernel counts both modes, whichever is asked for */
        bool is_fault;    /* see software_is_fault() */
        bool traced;      /* see enum traced */
        bool from_auto;   /* it was not typed, but is one of those that `auto` stands for */
        bool optional;    /* part of `auto`, and left out where it is unavailable */
        bool from_metric; /* it was not typed, but is an input of a metric that was */
        unsigned item;    /* if it was typed, its place in the typed list */
        bool snapshot;    /* a level, not a total */
        bool per_package; /* one CPU of each socket counts for all */
        double scale;     /* the same for every part; 1 by default */
        char *unit;       /* "" by default */
        /* Core: one per kind of core that has the event. Uncore: all that are summed. */
        struct event_part *parts;
        size_t n_parts;
};

/* Whether the software event with this config occurs only in kernel mode. */
static inline bool software_happens_in_kernel(uint64_t config)
{
        return config == PERF_COUNT_SW_CONTEXT_SWITCHES || config == PERF_COUNT_SW_CPU_MIGRATIONS ||
               config == PERF_COUNT_SW_CGROUP_SWITCHES;
}

/* Whether it counts page faults. Without a modifier those include the faults that system calls take. */
static inline bool software_is_fault(uint64_t config)
{
        return config == PERF_COUNT_SW_PAGE_FAULTS || config == PERF_COUNT_SW_PAGE_FAULTS_MIN ||
               config == PERF_COUNT_SW_PAGE_FAULTS_MAJ;
}

/* The modes in which it counts, on a PMU that can tell them apart. */
static inline unsigned event_modes(const struct event *event)
{
        if (event->kernel_only || event->any_mode || event->kind == EVENT_TICKS ||
            (event->is_fault && !event->modes))
                return EVENT_USER | EVENT_KERNEL;
        return event->modes ?: EVENT_USER;
}

struct event_list {
        struct event events[PMUD_MAX_EVENTS];
        size_t n_events;
};

/* Whether it is the kernel's software event with this config, under any spelling. */
static inline bool event_is_software(const struct event *event, uint64_t config)
{
        return event->kind == EVENT_SOFTWARE && event->parts->type == PERF_TYPE_SOFTWARE &&
               event->parts->config[0] == config;
}

static inline bool event_list_has_software(const struct event_list *list, uint64_t config)
{
        for (size_t i = 0; i < list->n_events; i++)
                if (event_is_software(&list->events[i], config))
                        return true;
        return false;
}

/* perf's name for a generic hardware or software event, or NULL. */
const char *event_generic_name(uint32_t type, uint64_t config);

/* Whether they are one counter, however they were spelled. */
bool events_are_same(const struct event *a, const struct event *b);

/* Every source of names for one machine, which must outlive it. */
struct catalog;

int catalog_new(struct catalog **ret, const struct machine *machine, struct pmud_error *error);
void catalog_free(struct catalog *catalog);
/* Saves a third of the event files' memory, for a program that never shows their descriptions. */
void catalog_drop_descriptions(struct catalog *catalog);

/*
 * Encodes a list of events for opening. Fails with -EINVAL "bad-syntax", -ENOENT "unknown-event", -E2BIG
 * "too-many-events" or "too-long", or -EOPNOTSUPP "no-pmu", "no-driver" or "no-such-counter" when the name is
 * known and the machine has nothing to count it on. Of `auto`, such an event is left out instead.
 */
int catalog_parse(struct catalog *catalog, const char *text, struct event_list *ret,
                  struct pmud_error *error);
void event_list_clear(struct event_list *list);
/* Later events move up by one. */
void event_list_remove(struct event_list *list, size_t index);

/*
 * Some events count only in a group behind a leader: Intel's topdown-* behind slots. This adds the leaders
 * that the list lacks at its end.
 */
int event_list_add_leaders(struct event_list *list, struct catalog *catalog, struct pmud_error *error);
/* The index of the event that leads this one on that PMU, or -1. */
int event_list_find_leader(const struct event_list *list, size_t index, const struct pmu *pmu);
/* Whether the event needs a leader on any of its PMUs. It then takes no counter of its own. */
bool event_has_leader(const struct event *event);

/* Copies a list without the comma or the blanks at its end, so that more can be added. */
void event_list_trim(char copy[EVENT_LIST_MAX + 1], const char *text);

/* The names that a list's items have in reports, without looking them up. Returns how many, or an errno. */
int event_list_names(const char *text, char names[PMUD_MAX_EVENTS][EVENT_NAME_MAX + 1]);

#define EVENT_PICKED_MAX (PMUD_MAX_EVENTS * (EVENT_NAME_MAX + 8))
/* Copies those items of a list that have a bit in `wanted`, as they were typed. */
int event_list_pick(const char *text, unsigned wanted, char picked[EVENT_PICKED_MAX],
                    struct pmud_error *error);

/*
 * As catalog_parse(), but for showing and not for opening: an event is encoded even if its PMU has no driver.
 * Without any core PMU, core events get a stand-in whose `sources` is 0.
 */
int catalog_encode(struct catalog *catalog, const char *text, struct event_list *ret,
                   struct pmud_error *error);

struct catalog_entry {
        const char *name; /* as it can be typed */
        const char *word; /* the name without its PMU */
        const char *pmu;  /* a PMU or a family; NULL if there is none */
        const char *source;
        const char *description;
};

enum availability {
        EVENT_AVAILABLE,
        EVENT_UNAVAILABLE,
        EVENT_UNTRIED, /* a generic event, which only an open can tell about */
};

/* Whether the machine can count a listed name, as far as sysfs and the tables tell; `why` says why not. */
enum availability catalog_availability(struct catalog *catalog, const struct catalog_entry *entry,
                                       struct pmud_error *why);

/* The entry lives until the visitor returns. */
typedef void catalog_visitor(void *context, const struct catalog_entry *entry);

/* Visits every name, in the order in which names are looked up. */
void catalog_list(struct catalog *catalog, catalog_visitor *visit, void *context);

/*
 * The aliases under which core PMUs list the kernel's generic events in sysfs. They tell that `r11` on Arm,
 * or `rc0` on x86, is cycles or instructions. And before Linux 6.6, Arm's driver cannot be told which kind of
 * core a generic event is for, so on big.LITTLE pmud opens the alias in its place.
 */

#define GENERIC_HARDWARE(event) GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event)
#define GENERIC_READS(cache, result)   \
        GENERIC_ID(PERF_TYPE_HW_CACHE, \
                   PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_RESULT_##result << 16)

/* In either direction, the first row that matches wins. */
static const struct generic_alias {
        uint32_t generic;
        const char *names[3]; /* x86's and POWER's, then Arm's; the first that the PMU has */
} generic_aliases[] = {
        { GENERIC_HARDWARE(CPU_CYCLES), { "cpu-cycles", "cpu_cycles" } },
        { GENERIC_HARDWARE(INSTRUCTIONS), { "instructions", "inst_retired" } },
        { GENERIC_HARDWARE(CACHE_REFERENCES), { "cache-references", "l1d_cache" } },
        { GENERIC_HARDWARE(CACHE_MISSES), { "cache-misses", "l1d_cache_refill" } },
        { GENERIC_HARDWARE(BRANCH_INSTRUCTIONS),
          { "branch-instructions", "br_retired", "pc_write_retired" } },
        { GENERIC_HARDWARE(BRANCH_MISSES), { "branch-misses", "br_mis_pred" } },
        { GENERIC_HARDWARE(BUS_CYCLES), { "bus-cycles", "bus_cycles" } },
        { GENERIC_HARDWARE(STALLED_CYCLES_FRONTEND), { "stalled-cycles-frontend", "stall_frontend" } },
        { GENERIC_HARDWARE(STALLED_CYCLES_BACKEND), { "stalled-cycles-backend", "stall_backend" } },
        { GENERIC_READS(L1D, ACCESS), { "l1d_cache" } },
        { GENERIC_READS(L1D, MISS), { "l1d_cache_refill" } },
        { GENERIC_READS(L1I, ACCESS), { "l1i_cache" } },
        { GENERIC_READS(L1I, MISS), { "l1i_cache_refill" } },
        { GENERIC_READS(DTLB, ACCESS), { "l1d_tlb" } },
        { GENERIC_READS(DTLB, MISS), { "l1d_tlb_refill" } },
        { GENERIC_READS(ITLB, ACCESS), { "l1i_tlb" } },
        { GENERIC_READS(ITLB, MISS), { "l1i_tlb_refill" } },
        { GENERIC_READS(LL, ACCESS), { "ll_cache_rd" } },
        { GENERIC_READS(LL, MISS), { "ll_cache_miss_rd" } },
        { GENERIC_READS(BPU, ACCESS), { "br_pred" } },
        { GENERIC_READS(BPU, MISS), { "br_mis_pred" } },
};

#define N_GENERIC_ALIASES (sizeof(generic_aliases) / sizeof(generic_aliases[0]))

/* Quirks: core events that a PMU accepts, and that pmud must refuse or read differently. See quirks.c. */

enum {
        QUIRK_REFUSED = 1 << 0,
        QUIRK_NOT_INLINE = 1 << 1,
        QUIRK_TAKES_NO_COUNTER = 1 << 2, /* so it does not belong in the ledger */
        QUIRK_HAS_LEADER = 1 << 3,       /* a command may count it, in a group led by `alias` */
        QUIRK_LEADS = 1 << 4,            /* it is the leader of such a group */
};

struct event_quirk {
        unsigned effects;
        /* It applies to an event that sets this field of the PMU's format, */
        const char *field;
        /* or else, on a PMU that has this alias, to one whose config has `value` under `mask`. */
        const char *alias;
        uint64_t mask, value;

        const char *why; /* follows the event's name in a message */
        int code;        /* of a refusal */
        const char *reason;
};

/* The first quirk with that effect of an event in the PMU's own encoding, or NULL. */
const struct event_quirk *event_quirk_find(const struct pmu *pmu, const uint64_t config[3], unsigned effect);
