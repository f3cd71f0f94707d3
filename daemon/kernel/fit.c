#include "daemon/kernel/hardware.h"
#include "daemon/kernel/perf.h"
#include "daemon/policy/ledger.h"

#define ANSWERS_KEPT 512

struct answer {
        unsigned count;
        int fit;
        struct pmud_encoding events[];
};

/* By the hash of the events. A new answer replaces the one in its place. */
static struct answer *answers[ANSWERS_KEPT];

static struct answer **place_of(const struct pmud_encoding *events, unsigned count)
{
        uint64_t hash = 0;

        for (const struct pmud_encoding *event = events; event < events + count; event++)
                hash = (hash + event->type + event->config[0] + (event->config[1] << 8) + 1) *
                       UINT64_C(0x9e3779b97f4a7c15);
        return &answers[(hash >> 32) % ANSWERS_KEPT];
}

static int open_as_group(const struct pmud_encoding *events, unsigned count)
{
        int fds[LOAD_MAX], r = 0;
        unsigned opened = 0;

        while (r >= 0 && opened < count && opened < LOAD_MAX) {
                struct perf_event_attr attr = encoding_attr(&events[opened]);

                /* Arm's driver leaves a disabled leader out of its sum, unless an exec would enable it. */
                attr.disabled = attr.enable_on_exec = opened == 0;
                if ((r = perf_open(&attr, 0, -1, opened ? fds[0] : -1)) >= 0)
                        fds[opened++] = r;
        }
        for (unsigned i = opened; i-- > 0;)
                close(fds[i]);
        return r < 0 && (opened == 0 || !perf_refused_event(r)) ? r : (int)opened;
}

int fit_ask_kernel(const struct pmud_encoding *events, unsigned count)
{
        struct answer **place = place_of(events, count), *answer = *place;
        size_t size = count * sizeof(*events);

        if (answer && answer->count == count && memcmp(answer->events, events, size) == 0)
                return answer->fit;

        int fit = open_as_group(events, count);
        if (fit >= 0 && (answer = realloc(answer, sizeof(*answer) + size))) {
                *answer = (struct answer){ count, fit };
                memcpy(answer->events, events, size);
                *place = answer;
        }
        return fit;
}

void fit_forget(void)
{
        for (size_t i = 0; i < ANSWERS_KEPT; i++)
                free(take_pointer(&answers[i]));
}
