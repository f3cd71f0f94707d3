#include "events/names/names.h"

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
