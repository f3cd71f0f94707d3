/*
 * Feeds, from the subscriber's side. The daemon writes a sample of the counters into the feed's page at each
 * interval: the totals, then the values of each domain, which is a socket or a CPU. A sample has a deadline,
 * so that a reader notices a daemon that has stopped.
 */
#include <poll.h>
#include <sys/mman.h>

#include "base/arch/arch.h"
#include "base/cpus.h"
#include "base/lock.h"
#include "client/libpmud/inspect.h"
#include "client/libpmud/lease.h"
#include "proto/connection.h"
#include "proto/page.h"

#define READ_TRIES 1000
#define REFRESH_TRIES 100

struct pmud_feed {
        struct pmud_feed_handle handle;
        struct connection *connection;
        Pmud__Wire__Ref ref; /* its id is 0 while the daemon holds nothing */
        unsigned timeout_ms;
        char *warning; /* the daemon's, or NULL */

        /* The page and its parts, as they were checked at the open. */
        const struct pmud_feed_page *page;
        size_t page_size;
        const struct pmud_feed_sample *samples[2];
        const struct pmud_feed_domain_state *states[2];
        const struct pmud_page_counter *counters;
        const struct pmud_feed_domain *domains;
        unsigned n_domains;
        bool same_ticks; /* the daemon and this process have the same time base */
};

static int check_page(struct pmud_feed *feed)
{
        static const struct pmud_feed_sample expired;
        const struct pmud_feed_page header = *feed->page;
        const char *base = (const char *)feed->page;

        feed->counters = pmud_page_counters(base, feed->page_size, sizeof(header), header.n_counters);
        if (!feed->counters || header.n_domains > CPUS_MAX)
                return -EPROTO;

        struct feed_page_layout layout = pmud_feed_page_layout(header.n_counters, header.n_domains);
        if (layout.size > feed->page_size)
                return -EPROTO;

        feed->same_ticks = !header.ticks_by_clock && pmud_arch_has_ticks();
        for (unsigned i = 0; i < 2; i++) {
                feed->samples[i] = (const void *)(base + layout.samples_at[i]);
                feed->states[i] = (const void *)(base + layout.states_at[i]);
                /* Inline code compares deadlines in ticks. Where it cannot, it must always call the library.
                 */
                feed->handle.samples[i] = feed->same_ticks ? feed->samples[i] : &expired;
        }
        feed->handle.sequence = &feed->page->sequence;
        feed->handle.n_counters = header.n_counters;
        feed->domains = (const void *)(base + layout.domains_at);
        feed->n_domains = header.n_domains;
        return 0;
}

static int subscribe(struct pmud_feed *feed, const char *events, const struct pmud_options *options,
                     struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Subscribe subscription = PMUD__WIRE__SUBSCRIBE__INIT;

        subscription.events = (char *)events;
        subscription.label = (char *)options->label;
        subscription.cpus = (char *)options->cpus;
        subscription.has_interval_ms = options->interval_ms > 0;
        subscription.interval_ms = options->interval_ms;
        feed->timeout_ms = options->timeout_ms;
        int r = pmud_connection_get(&feed->connection, options->socket, error);
        if (r == 0)
                r = pmud_connection_call(feed->connection, &REQUEST(SUBSCRIBE, .subscribe = &subscription),
                                         -1, feed->timeout_ms, &reply, error);
        if (r < 0)
                return r;

        const Pmud__Wire__Grant *grant = frame_reply(&reply)->grant;
        if (!grant || reply.n_fds == 0)
                return pmud_fail_protocol(error);

        feed->ref = grant_ref(grant);
        if (frame_reply(&reply)->warning && !(feed->warning = strdup(frame_reply(&reply)->warning)))
                return pmud_fail_memory(error);
        r = pmud_page_map((const void **)&feed->page, &feed->page_size, reply.fds[0], sizeof(*feed->page),
                          error);
        return r == 0 && check_page(feed) < 0 ? pmud_fail_protocol(error) : r;
}

int pmud_feed_open(struct pmud_feed **ret, const char *events, const struct pmud_options *given,
                   struct pmud_error *error)
{
        DEFER_CANCELLATION;
        SUSPEND_MSAN_CHECKS;
        struct pmud_options options;

        if (!ret)
                return fail_no_place(error, "feed");
        *ret = NULL;
        mark_initialized(ret, sizeof(void *));

        int r = pmud_options_take(&options, given, events, error);
        if (r < 0)
                return r;

        struct pmud_feed *feed = calloc(1, sizeof(*feed));
        if (!feed)
                return pmud_fail_memory(error);
        if ((r = subscribe(feed, events, &options, error)) < 0) {
                pmud_feed_close(feed);
                return r;
        }
        mark_initialized(feed, sizeof(*feed));
        *ret = feed;
        return pmud_error_clear(error);
}

void pmud_feed_close(struct pmud_feed *feed)
{
        DEFER_CANCELLATION;
        SUSPEND_MSAN_CHECKS;

        if (!feed)
                return;

        /* In a forked child the connection refuses, and the parent's feed lives on. */
        if (feed->ref.id)
                pmud_connection_tell(feed->connection, PMUD__WIRE__REQUEST__BODY_CLOSE, &feed->ref,
                                     feed->timeout_ms, NULL);
        pmud_connection_put(feed->connection);
        if (feed->page)
                munmap((void *)feed->page, feed->page_size);
        free(feed->warning);
        free(feed);
}

const char *pmud_feed_warning(const struct pmud_feed *feed)
{
        return feed->warning;
}

/* A sample's count of gaps only rises. The one thread that raises the handle's copy reports the gap. */
static int report_gap(const struct pmud_feed *feed, uint32_t gaps)
{
        uint32_t *reported = (uint32_t *)&feed->handle.breaks, seen = PMUD_LOAD(*reported);

        while ((int32_t)(gaps - seen) > 0)
                if (__atomic_compare_exchange_n(reported, &seen, gaps, false, __ATOMIC_RELAXED,
                                                __ATOMIC_RELAXED))
                        return PMUD_GAP;
        return 0;
}

/* Copies `count` values from `first` on. With `statuses`, both it and `epoch` have an item for each domain.
 */
static int read_sample(const struct pmud_feed *feed, size_t first, size_t count, uint64_t *values,
                       uint64_t *time_ns, uint64_t *epoch, int *statuses)
{
        mark_initialized(values, count * sizeof(*values));
        mark_initialized(time_ns, sizeof(*time_ns));
        mark_initialized(epoch, (statuses ? feed->n_domains : 1) * sizeof(*epoch));
        mark_initialized(statuses, feed->n_domains * sizeof(*statuses));

        for (int tries = 0; tries < READ_TRIES; tries++) {
                uint64_t now = feed->same_ticks ? pmud_ticks() : clock_ns(CLOCK_MONOTONIC);
                uint32_t sequence = __atomic_load_n(&feed->page->sequence, __ATOMIC_ACQUIRE);
                const volatile struct pmud_feed_sample *shared = feed->samples[sequence & 1];
                struct pmud_feed_sample sample = *shared;

                for (size_t i = 0; i < count; i++)
                        values[i] = ((const volatile uint64_t *)(shared + 1))[first + i];
                for (unsigned i = 0; statuses && i < feed->n_domains; i++) {
                        const volatile struct pmud_feed_domain_state *domain = &feed->states[sequence & 1][i];

                        statuses[i] = domain->state == PMUD_STATE_LIVE ? 0 : -EBUSY;
                        epoch[i] = domain->breaks;
                }
                pmud_barrier_after_reading();
                if (PMUD_LOAD(feed->page->sequence) != sequence)
                        continue;

                if (sample.state == PMUD_STATE_REVOKED)
                        return -ECANCELED;

                bool live = sample.state == PMUD_STATE_LIVE;
                if (live ? now >= (feed->same_ticks ? sample.deadline : sample.deadline_ns)
                         : clock_ns(CLOCK_MONOTONIC) >= sample.deadline_ns)
                        return -ESTALE;
                if (!live && !statuses)
                        return -EBUSY;
                if (time_ns)
                        *time_ns = sample.time_ns;
                if (statuses)
                        return 0;
                if (epoch)
                        *epoch = sample.breaks;
                return report_gap(feed, sample.breaks);
        }
        return -EAGAIN;
}

int pmud_feed_read_slow(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns)
{
        return read_sample(feed, 0, feed->handle.n_counters, values, time_ns, NULL, NULL);
}

int pmud_feed_read_domains(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns, uint64_t *epoch)
{
        size_t n_counters = feed->handle.n_counters;

        return read_sample(feed, n_counters, n_counters * feed->n_domains, values, time_ns, epoch, NULL);
}

int pmud_feed_read_each(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns, int *statuses,
                        uint64_t *epochs)
{
        size_t n_counters = feed->handle.n_counters;

        return read_sample(feed, n_counters, n_counters * feed->n_domains, values, time_ns, epochs, statuses);
}

int pmud_feed_refresh(struct pmud_feed *feed, struct pmud_error *error)
{
        SUSPEND_MSAN_CHECKS;
        uint32_t sequence = 0;

        /* The sample is taken as soon as the policy's shortest interval allows, and the daemon says when. */
        for (int tries = 0; tries < REFRESH_TRIES; tries++) {
                int wait_ms = pmud_connection_tell(feed->connection, PMUD__WIRE__REQUEST__BODY_REFRESH,
                                                   &feed->ref, feed->timeout_ms, error);
                if (wait_ms < 0)
                        return wait_ms;
                if (tries == 0)
                        sequence = PMUD_LOAD(feed->page->sequence);

                poll(NULL, 0, wait_ms);
                if (PMUD_LOAD(feed->page->sequence) != sequence)
                        return pmud_error_clear(error);
        }
        return pmud_fail(error, -ETIMEDOUT, "timeout",
                         "pmud took no new sample; see its log (journalctl -u pmud)");
}

uint64_t pmud_feed_id(const struct pmud_feed *feed)
{
        return feed->page->id;
}

unsigned pmud_feed_counters(const struct pmud_feed *feed)
{
        return feed->handle.n_counters;
}

const struct pmud_page_counter *pmud_feed_counter(const struct pmud_feed *feed, unsigned number)
{
        return number < feed->handle.n_counters ? &feed->counters[number] : NULL;
}

int pmud_feed_describe(const struct pmud_feed *feed, unsigned counter, struct pmud_counter *ret)
{
        return pmud_counter_describe(pmud_feed_counter(feed, counter), PMUD_METHOD_FEED, ret);
}

unsigned pmud_feed_domains(const struct pmud_feed *feed)
{
        return feed->n_domains;
}

const char *pmud_feed_domain_kind(const struct pmud_feed *feed)
{
        return feed->page->per_cpu ? "cpu" : "socket";
}

int pmud_feed_domain_id(const struct pmud_feed *feed, unsigned domain)
{
        return domain < feed->n_domains ? feed->domains[domain].id : -EINVAL;
}

bool pmud_feed_domain_counts(const struct pmud_feed *feed, unsigned domain, unsigned counter)
{
        return domain < feed->n_domains && counter < PMUD_MAX_EVENTS &&
               (feed->domains[domain].counters >> counter & 1);
}
