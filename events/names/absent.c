/*
 * Events that a machine cannot count, though they have a name and a code. Some PMUs accept any code, and read
 * 0 for one that they lack. Where the driver lists in sysfs what the PMU has, that list is believed.
 */
#include <string.h>

#include "events/names/internal.h"
#include "events/names/names.h"

#define ARM_PMUV3 "armv[89]_*"

/* Codes that the driver has a name for, and shows as an alias exactly if the PMU says that it has the event.
 */
static const struct listed_codes {
        const char *pmus;
        uint64_t first, last;
} listed_codes[] = {
        /* Arm's common events, by the registers PMCEID0 and PMCEID1. The driver hides 0 and 0x1e in any case.
         */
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

        /* The kernel itself refuses a generic event that the PMU lacks. A PMU without aliases says nothing.
         */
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
        /* pmuctl stat counts it. */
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

        /* A name that one kind of core has is judged on that kind. */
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
