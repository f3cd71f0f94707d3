#include <linux/perf_event.h>
#include <sys/param.h>

#include "tests/harness/agreement.h"

/* With the cost of the last switch, these are the bound on task-clock that docs/events.md states. */
#define CLOCK_SLACK_NS 20000
#define CLOCK_SLACK_DIVISOR 1000

void agreement_open(struct agreement *agreement, const char *events)
{
        *agreement = (struct agreement){ 0 };
        agreement->kernel = must_open(text("%s,context-switches,task-clock", events), PMUD_NO_INLINE);
        agreement->lease = must_open(events, 0);
        agreement->n_counters = pmud_lease_counters(agreement->lease);
        agreement->switches = UINT64_MAX; /* the open counts as one */

        for (unsigned i = 0; i < agreement->n_counters; i++) {
                struct pmud_counter counter = must_describe(agreement->kernel, i);

                check_text(counter.method, "read");
                agreement->is_clock[i] =
                        counter.type == PERF_TYPE_SOFTWARE && counter.config == PERF_COUNT_SW_TASK_CLOCK;
                agreement->least[i] = INT64_MIN;
                agreement->most[i] = INT64_MAX;
        }
        agreement_check(agreement);
}

void agreement_read(struct agreement *agreement, unsigned long times)
{
        uint64_t values[PMUD_MAX_EVENTS];

        memcpy(values, agreement->values, sizeof(values));
        for (unsigned long turn = 0, one = 0; turn < times; turn++) {
                if (turn % 2 == 0)
                        check_equal(pmud_read(agreement->lease, values), 0);
                else {
                        one = one + 1 < agreement->n_counters ? one + 1 : 0;
                        check_equal(pmud_read_one(agreement->lease, one, &values[one]), 0);
                }
                for (unsigned i = 0; i < agreement->n_counters; i++) {
                        if (values[i] < agreement->values[i])
                                fail("counter %u went back by %ju", i,
                                     (uintmax_t)(agreement->values[i] - values[i]));
                        agreement->values[i] = values[i];
                }
        }
}

void agreement_check(struct agreement *agreement)
{
        uint64_t before[PMUD_MAX_EVENTS], after[PMUD_MAX_EVENTS];
        unsigned switches = agreement->n_counters, clock = switches + 1;

        uint64_t cpu_ns = must_read(agreement->kernel, clock);
        check_equal(pmud_read(agreement->kernel, before), 0);
        agreement_read(agreement, 1);
        check_equal(pmud_read(agreement->kernel, after), 0);

        if (after[switches] != agreement->switches) {
                agreement->switch_ns = after[clock] - agreement->cpu_ns;
                agreement->switched_at_ns = agreement->cpu_ns;
        }
        agreement->switches = before[switches];
        agreement->cpu_ns = cpu_ns;

        uint64_t slack = CLOCK_SLACK_NS + (after[clock] - agreement->switched_at_ns) / CLOCK_SLACK_DIVISOR;
        for (unsigned i = 0; i < agreement->n_counters; i++) {
                uint64_t ahead = agreement->is_clock[i] ? slack : 0;
                uint64_t behind = agreement->is_clock[i] ? slack + agreement->switch_ns : 0;
                int64_t least = (int64_t)(agreement->values[i] - after[i] - ahead);
                int64_t most = (int64_t)(agreement->values[i] - before[i] + behind);

                if (least > agreement->most[i] || most < agreement->least[i])
                        fail("%s is %jd to %jd above read(2), and was %jd to %jd above it",
                             must_describe(agreement->lease, i).name, (intmax_t)least, (intmax_t)most,
                             (intmax_t)agreement->least[i], (intmax_t)agreement->most[i]);
                agreement->least[i] = MAX(agreement->least[i], least);
                agreement->most[i] = MIN(agreement->most[i], most);
        }
}

void agreement_close(struct agreement *agreement)
{
        for (unsigned i = 0; i < agreement->n_counters; i++)
                check_soon((agreement_check(agreement),
                            agreement->is_clock[i] || agreement->least[i] == agreement->most[i]));
        pmud_lease_close(agreement->lease);
        pmud_lease_close(agreement->kernel);
}
