/*
 * Core events that have a name and a code, and still cannot be counted in the usual way: those that pmud
 * refuses or reads differently, that need a leader, that count only when sampled, or that the PMU lacks.
 */
#include "events/names/catalog.h"

static const struct event_quirk quirks[] = {
        /* Intel */
        { QUIRK_REFUSED, "any", .code = -EACCES, .reason = "any-thread",
          .why = "would count whoever runs on the core's other hardware thread; drop its `any` bit" },
        /* Intel, from Ice Lake on: event 0 is no event, but names a special register. */
        { QUIRK_REFUSED | QUIRK_HAS_LEADER, NULL, "slots", 0x80ff, 0x8000,
          "is a topdown metric: its register holds 8-bit fractions of `slots`, not a count, "
          "and the kernel clears it at every read; count the plain events behind it, "
          "which the name `topdown` stands for, or use pmuctl stat",
          -EOPNOTSUPP, "topdown-metric" },
        { QUIRK_NOT_INLINE | QUIRK_LEADS, NULL, "slots", 0xffff, 0x0400,
          "has a register that the kernel clears without saying so" },
        /* RISC-V: the kernel's page would name the cycle counter for these. */
        { QUIRK_NOT_INLINE | QUIRK_TAKES_NO_COUNTER, "firmware",
          .why = "is counted by firmware, and has no register" },
};

const struct event_quirk *event_quirk_find(const struct pmu *pmu, const uint64_t config[3], unsigned effect)
{
        for (const struct event_quirk *quirk = quirks; quirk < quirks + ARRAY_SIZE(quirks); quirk++) {
                const struct pmu_format *field = quirk->field ? pmu_find_format(pmu, quirk->field) : NULL;

                if ((quirk->effects & effect) && (quirk->field ? field && (config[field->word] & field->mask)
                                                               : (config[0] & quirk->mask) == quirk->value &&
                                                                         pmu_find_alias(pmu, quirk->alias)))
                        return quirk;
        }
        return NULL;
}

/*
 * The kernel counts some events only in a group behind another one, their leader. Intel's topdown-* are
 * fractions of `slots`, and the kernel turns them into sums if `slots` leads them. The leader's modes are
 * those of the whole group, so each choice of modes has a leader of its own.
 */
static const struct event_quirk *find_quirk(const struct event *event, const struct pmu *pmu, unsigned effect)
{
        for (size_t i = 0; event->kind == EVENT_CORE && i < event->n_parts; i++)
                if (event->parts[i].pmu == pmu && !type_is_generic(event->parts[i].type))
                        return event_quirk_find(pmu, event->parts[i].config, effect);
        return NULL;
}

bool event_has_leader(const struct event *event)
{
        for (size_t i = 0; i < event->n_parts; i++)
                if (find_quirk(event, event->parts[i].pmu, QUIRK_HAS_LEADER))
                        return true;
        return false;
}

int event_list_find_leader(const struct event_list *list, size_t index, const struct pmu *pmu)
{
        const struct event *event = &list->events[index];

        for (size_t i = 0; find_quirk(event, pmu, QUIRK_HAS_LEADER) && i < list->n_events; i++)
                if (find_quirk(&list->events[i], pmu, QUIRK_LEADS) &&
                    (list->events[i].modes ?: EVENT_USER) == (event->modes ?: EVENT_USER))
                        return (int)i;
        return -1;
}

static int add_leader(struct event_list *list, struct catalog *catalog, size_t index, const struct pmu *pmu,
                      struct pmud_error *error)
{
        const struct event *event = &list->events[index];
        const struct event_quirk *quirk = find_quirk(event, pmu, QUIRK_HAS_LEADER);
        char name[EVENT_NAME_MAX + 1];

        if (!quirk || event_list_find_leader(list, index, pmu) >= 0)
                return 0;
        if (list->n_events == PMUD_MAX_EVENTS)
                return pmud_fail(error, -E2BIG, "too-many-events",
                                 "\"%s\" needs %s too, and a list may have at most %d events; ask for fewer",
                                 event->name, quirk->alias, PMUD_MAX_EVENTS);
        snprintf(name, sizeof(name), "%s%s%s", quirk->alias, event->modes ? ":" : "",
                 modes_modifier(event->modes));

        int r = catalog_resolve_one(catalog, name, true, &list->events[list->n_events], error);
        list->n_events += r == 0;
        return r;
}

int event_list_add_leaders(struct event_list *list, struct catalog *catalog, struct pmud_error *error)
{
        int r = 0;

        for (size_t i = 0; i < list->n_events; i++)
                for (size_t j = 0; r == 0 && j < list->events[i].n_parts; j++)
                        r = add_leader(list, catalog, i, list->events[i].parts[j].pmu, error);
        return r;
}

#define INTEL(model) "GenuineIntel-6-" model "-*|"

/* clang-format off */
#define NEHALEM_AND_WESTMERE INTEL("1[AEF]") INTEL("2[5CEF]")
#define SANDY_BRIDGE_ON \
        INTEL("2[AD]") INTEL("3[ACDEF]") INTEL("4[567EF]") INTEL("5[56E]") INTEL("6[6AC]") INTEL("7[DE]") \
        INTEL("8[CDEF]") INTEL("9[7ADE]") INTEL("A[567DE]") INTEL("B[7AF]") INTEL("CF") "cpu_core"
#define GRACEMONT_ON INTEL("AF") INTEL("B[6E]") INTEL("DD") "cpu_atom|cpu_lowpower"

/*
 * Intel's events that count only while PEBS samples them: load latency, and sampled stores. The kernel opens
 * them for counting too, and they then read 0. The same code is a plain event on other cores: 0x01cd is the
 * divider's cycles on Atom.
 */
static const struct sampled_event {
        uint64_t code;       /* the event select and the unit mask */
        const char *cores;   /* patterns for a hybrid chip's PMU, or else for cpu_id_matches() */
        const char *alias;   /* the driver's name for it, by which it is found on a core that is not listed */
        const char *instead; /* what a user can count */
} sampled_events[] = {
        { 0x100b, NEHALEM_AND_WESTMERE, "mem-loads",  "L1-dcache-loads" },
        { 0x01cd, SANDY_BRIDGE_ON,      "mem-loads",  "L1-dcache-loads" },
        { 0x02cd, SANDY_BRIDGE_ON,      "mem-stores", "L1-dcache-stores" },
        { 0x05d0, GRACEMONT_ON,         "mem-loads",  "L1-dcache-loads" },
        { 0 },
};
/* clang-format on */

static bool core_has_sampled_event(struct catalog *catalog, const struct pmu *pmu,
                                   const struct sampled_event *row)
{
        const struct pmu_alias *alias = pmu_find_alias(pmu, row->alias);
        char id[CPU_ID_MAX];
        uint64_t config[3];

        if (alias && alias_encode(catalog, pmu, alias, config, &(struct pmud_error){ 0 }) == 0 &&
            (config[0] & INTEL_EVENT_CODE) == row->code)
                return true;
        /* The driver hides its aliases where there is no PEBS, as in most virtual machines. */
        if (!name_is(pmu->name, "cpu"))
                return name_matches(row->cores, pmu->name);
        return machine_cpu_id(catalog->machine, pmu, id) && cpu_id_matches(row->cores, id);
}

const char *sampled_alternative(struct catalog *catalog, const struct pmu *pmu, uint64_t config,
                                bool sets_ldlat)
{
        if (pmu->kind != PMU_CORE)
                return NULL;
        for (const struct sampled_event *row = sampled_events; row->cores; row++)
                if ((config & INTEL_EVENT_CODE) == row->code && core_has_sampled_event(catalog, pmu, row))
                        return row->instead;
        /* ldlat is a load's least latency, which every event ignores unless it is sampled. */
        return sets_ldlat ? "L1-dcache-loads" : NULL;
}

#define ARM_PMUV3 "armv[89]_*"

/*
 * Some PMUs accept any code, and read 0 for an event that they lack. For these codes the driver has an alias
 * in sysfs exactly if the PMU has the event, so a missing alias means a missing event.
 */
static const struct listed_codes {
        const char *pmus;
        uint64_t first, last;
} listed_codes[] = {
        /* Arm's common events, from PMCEID0 and PMCEID1. The driver always hides 0 and 0x1e. */
        { ARM_PMUV3, 0x01, 0x1d },     { ARM_PMUV3, 0x1f, 0x3f },     { ARM_PMUV3, 0x4000, 0x4006 },
        { ARM_PMUV3, 0x4009, 0x400c }, { ARM_PMUV3, 0x400e, 0x400e }, { ARM_PMUV3, 0x4010, 0x4013 },
        { ARM_PMUV3, 0x4018, 0x401b }, { ARM_PMUV3, 0x4020, 0x4022 }, { ARM_PMUV3, 0x4024, 0x4026 },
};

/* PMUs whose drivers show an alias for each generic hardware event that they have: x86's. */
#define LISTS_GENERIC_EVENTS "cpu|cpu_core|cpu_atom|cpu_lowpower"

static bool has_alias_for(const struct pmu *pmu, uint64_t code)
{
        for (size_t i = 0; i < pmu->n_aliases; i++) {
                const char *number = name_after(pmu->aliases[i].terms, "event=");
                uint64_t value;

                if (number && word_to_number(number, &value) == 0 && value == code)
                        return true;
        }
        return false;
}

bool part_is_absent(const struct event_part *part)
{
        const struct pmu *pmu = part->pmu;

        /* The kernel itself refuses a generic event that the PMU lacks. Without aliases we cannot tell. */
        if (pmu->kind != PMU_CORE || type_is_generic(part->type) || pmu->n_aliases == 0)
                return false;

        const struct pmu_format *field = pmu_find_format(pmu, "event");
        uint64_t code = field ? part->config[0] & field->mask : part->config[0];
        for (const struct listed_codes *row = listed_codes; row < listed_codes + ARRAY_SIZE(listed_codes);
             row++)
                if (code >= row->first && code <= row->last && name_matches(row->pmus, pmu->name))
                        return !has_alias_for(pmu, code);
        return false;
}

static enum availability generic_availability(const struct event_part *part)
{
        const struct pmu *pmu = part->pmu;
        uint32_t id = GENERIC_ID(part->type, part->config[0]);
        bool hardware = part->type == PERF_TYPE_HARDWARE,
             x86 = name_matches(LISTS_GENERIC_EVENTS, pmu->name) && pmu_find_format(pmu, "umask");

        if (pmu->n_aliases == 0)
                return EVENT_UNTRIED;
        if (id == GENERIC_HARDWARE(REF_CPU_CYCLES) && pmu_find_alias(pmu, "ref-cycles"))
                return EVENT_AVAILABLE;
        for (const struct generic_alias *row = generic_aliases; row < generic_aliases + N_GENERIC_ALIASES;
             row++)
                for (size_t i = 0; row->generic == id && i < ARRAY_SIZE(row->names) && row->names[i]; i++)
                        if (pmu_find_alias(pmu, row->names[i]))
                                return EVENT_AVAILABLE;
        /* A chip's driver may have cache events beyond its aliases. */
        return hardware && (x86 || name_matches(ARM_PMUV3, pmu->name)) ? EVENT_UNAVAILABLE : EVENT_UNTRIED;
}

static enum availability part_availability(const struct event *event, const struct event_part *part,
                                           struct pmud_error *why)
{
        if (!part->pmu || part->pmu->kind != PMU_CORE)
                return EVENT_AVAILABLE;
        if (type_is_generic(part->type)) {
                enum availability availability = generic_availability(part);

                if (availability == EVENT_UNAVAILABLE)
                        pmud_fail(why, -EOPNOTSUPP, "no-such-counter",
                                  "the driver of %s does not list \"%s\"; choose one of the PMU's own events",
                                  part->pmu->name, event->name);
                return availability;
        }

        const struct event_quirk *quirk = event_quirk_find(part->pmu, part->config, QUIRK_REFUSED);
        /* Leases refuse it, but pmuctl stat counts it behind its leader. */
        if (quirk && (quirk->effects & QUIRK_HAS_LEADER))
                return EVENT_AVAILABLE;
        if (quirk)
                pmud_fail(why, quirk->code, quirk->reason, "\"%s\" %s", event->name, quirk->why);
        else if (part->unsampled)
                pmud_fail(why, -EOPNOTSUPP, "only-sampled", "\"%s\" works only when it is sampled; count %s",
                          event->name, part->unsampled);
        return quirk || part->unsampled ? EVENT_UNAVAILABLE : EVENT_AVAILABLE;
}

enum availability catalog_availability(struct catalog *catalog, const struct catalog_entry *entry,
                                       struct pmud_error *why)
{
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        enum availability best = EVENT_UNAVAILABLE;
        char name[2 * NAME_MAX + 3];

        /* On a hybrid chip, an entry of one kind of core is checked on that kind alone. */
        if (catalog->hybrid && entry->pmu && !strchr(entry->name, '/') &&
            strcmp(entry->source, "recipe") != 0 && strcmp(entry->source, "generic") != 0 &&
            !strpbrk(entry->name, "=:"))
                snprintf(name, sizeof(name), "%s/%s/", entry->pmu, entry->name);
        else
                snprintf(name, sizeof(name), "%s", entry->name);
        if (catalog_parse(catalog, name, &list, why) < 0)
                return EVENT_UNAVAILABLE;

        const struct event *event = list.events;
        for (size_t i = 0; i < event->n_parts && best != EVENT_AVAILABLE; i++) {
                enum availability availability = part_availability(event, &event->parts[i], why);

                if (availability != EVENT_UNAVAILABLE)
                        best = availability;
        }
        return event->n_parts ? best : EVENT_AVAILABLE;
}
