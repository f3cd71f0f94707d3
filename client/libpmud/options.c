/*
 * The two structs that leases and feeds exchange with a program: pmud_options and pmud_counter. Each starts
 * with its size, since the program's may be shorter or longer than the library's.
 */
#include <string.h>
#include <sys/param.h>

#include "base/program.h"
#include "client/libpmud/lease.h"
#include "proto/page.h"

#define KNOWN_FLAGS \
        (PMUD_REQUIRE_INLINE | PMUD_NO_INLINE | PMUD_PIN | PMUD_GUARD | PMUD_NO_GUARD | PMUD_NO_RECOVER)
/* What a `size` of 0 stands for, as <pmud.h> promises. A byte of padding follows `snapshot`. */
#define LEAST_OPTIONS_SIZE (offsetof(struct pmud_options, cpus) + sizeof(const char *))
#define LEAST_COUNTER_SIZE (offsetof(struct pmud_counter, snapshot) + 2)

static bool both(unsigned flags, unsigned a, unsigned b)
{
        return (flags & a) && (flags & b);
}

int pmud_check_events(const char *events, struct pmud_error *error)
{
        if (!events || !events[strspn(events, " \t\r\n,")])
                return pmud_fail(error, -EINVAL, "bad-syntax",
                                 "the list of events is empty; name at least one, such as \"cycles\"");
        if (strnlen(events, EVENTS_MAX + 1) > EVENTS_MAX)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "the list of events has more than %d bytes; name fewer", EVENTS_MAX);
        return 0;
}

int pmud_options_take(struct pmud_options *ret, const struct pmud_options *given, const char *events,
                      struct pmud_error *error)
{
        size_t size = given && given->size ? given->size : LEAST_OPTIONS_SIZE;

        *ret = (struct pmud_options){ 0 };
        if (size < LEAST_OPTIONS_SIZE)
                return pmud_fail(error, -EINVAL, "bad-option",
                                 "options.size is %zu; set it to sizeof(struct pmud_options)", size);
        for (size_t i = sizeof(*ret); given && i < size; i++)
                if (((const char *)given)[i])
                        return pmud_fail(error, -EINVAL, "bad-option",
                                         "an option is newer than libpmud %s; upgrade the library",
                                         PMUD_VERSION);
        if (given)
                memcpy(ret, given, MIN(size, sizeof(*ret)));

        if (ret->flags & ~KNOWN_FLAGS)
                return pmud_fail(error, -EINVAL, "bad-option",
                                 "unknown flag 0x%x; libpmud(3) lists those of version " PMUD_VERSION,
                                 ret->flags & ~KNOWN_FLAGS);
        if (both(ret->flags, PMUD_REQUIRE_INLINE, PMUD_NO_INLINE) ||
            both(ret->flags, PMUD_GUARD, PMUD_NO_GUARD))
                return pmud_fail(error, -EINVAL, "bad-option",
                                 "the flags 0x%x contradict each other; drop one", ret->flags);

        if (!ret->label || !ret->label[0])
                ret->label = pmud_program_name();
        if (strlen(ret->label) > PMUD_MAX_NAME)
                return pmud_fail(error, -E2BIG, "too-long", "the label has more than %d bytes; shorten it",
                                 PMUD_MAX_NAME);
        return pmud_check_events(events, error);
}

int pmud_counter_describe(const struct pmud_page_counter *counter, unsigned method, struct pmud_counter *ret)
{
        if (!counter || (ret->size != 0 && ret->size < LEAST_COUNTER_SIZE))
                return -EINVAL;

        const struct pmud_counter whole = {
                .size = MIN(ret->size ?: LEAST_COUNTER_SIZE, sizeof(whole)),
                .name = counter->name,
                .pmu = counter->id.pmu,
                .method = pmud_method_name(method),
                .unit = counter->unit,
                .scale = counter->scale,
                .config = counter->id.encoding.config[0],
                .type = counter->id.encoding.type,
                .user = counts_user(counter),
                .kernel = counts_kernel(counter),
                .snapshot = counter->flags & PMUD_COUNTS_SNAPSHOT,
        };
        memcpy(ret, &whole, whole.size);
        mark_initialized(ret, whole.size);
        return 0;
}
