/* For MemorySanitizer: uses every result of the library's. With an argument, that is the events of a feed. */
#include <pmud.h>
#include <pthread.h>
#include <sanitizer/msan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define USE(variable) __msan_check_mem_is_initialized(&(variable), sizeof(variable))
/* Gives a call uninitialised memory for its result, and checks that all is initialised afterwards. */
#define FILLS(variable, call) \
        (__msan_poison(&(variable), sizeof(variable)), poison_stack(), must(call), USE(variable))

static const struct pmud_options options = { .size = sizeof(options), .timeout_ms = 60000 };

/* The library's frames then lie in memory that the sanitizer takes for uninitialised. */
static __attribute__((noinline)) void poison_stack(void)
{
        char unused[32768];

        __msan_poison(unused, sizeof(unused));
}

static void must(int r)
{
        if (r < 0) {
                printf("failed with %d\n", r);
                exit(1);
        }
}

static void use_counter(const struct pmud_counter *counter)
{
        must((int)(strlen(counter->name) + strlen(counter->pmu) + strlen(counter->method) +
                   strlen(counter->unit)));
        USE(counter->scale);
        USE(counter->snapshot);
}

/* For long enough that a daemon invites the thread. */
static void *use_scopes(void *unused)
{
        for (int i = 0; i < 400; i++) {
                struct pmud_scope scope;
                struct pmud_span span;

                poison_stack();
                PMUD_SCOPE("constant");
                PMUD_SCOPE(i % 2 ? "odd" : "even");
                pmud_scope_begin(&scope, i % 2 ? "called" : "");
                pmud_span_begin(&span, "span");
                pmud_span_pause(&span);
                usleep(1000);
                pmud_span_resume(&span);
                pmud_span_end(&span);
                pmud_scope_end(&scope);
        }
        return unused;
}

static void use_region(struct pmud_lease *lease)
{
        struct pmud_region *region;
        struct pmud_summary *summary;
        struct pmud_error error;

        FILLS(region, pmud_region_open(&region, lease, "region", &error));
        USE(error);
        for (int i = 0; i < 2000; i++) {
                poison_stack();
                PMUD_REGION_SCOPE(region);
        }
        must(-strcmp(pmud_region_name(region), "region"));
        FILLS(summary, pmud_summary_new(&summary));
        must(pmud_summary_add(summary, region, 0));
        must(pmud_summary_count(summary) == 2000 && pmud_summary_quantile(summary, 0.5) > 0 ? 0 : -1);
        pmud_summary_free(summary);
}

static void use_lease(unsigned flags)
{
        struct pmud_options own = options;
        struct pmud_counter counter;
        struct pmud_lease *lease;
        struct pmud_error error;
        uint64_t values[3], value;

        own.flags = flags;
        FILLS(error, pmud_lease_open(&lease, "no-such-event", &own, &error) < 0 ? 0 : -1);
        USE(lease);
        if (strcmp(error.reason, "no-daemon") == 0)
                return;

        FILLS(lease, pmud_lease_open(&lease, "ticks,task-clock,page-faults", &own, &error));
        FILLS(values, pmud_read(lease, values));
        FILLS(values, pmud_read_ordered(lease, values));
        FILLS(value, pmud_read_one(lease, 2, &value));
        must(pmud_stop(lease));
        FILLS(values, pmud_read(lease, values));
        must(pmud_start(lease) ?: pmud_write(lease, 2, 0) ?: pmud_lease_recover(lease));
        counter.size = sizeof(counter);
        must(pmud_lease_describe(lease, 1, &counter));
        use_counter(&counter);
        use_region(lease);
        poison_stack();
        pmud_lease_close(lease);
}

static void use_feed(const char *events)
{
        struct pmud_options own = options;
        struct pmud_counter counter;
        struct pmud_feed *feed;
        struct pmud_error error;
        uint64_t value, time_ns, epoch;
        int status;

        own.cpus = "0";
        own.interval_ms = 60000;
        FILLS(feed, pmud_feed_open(&feed, events, &own, &error));
        FILLS(error, pmud_feed_refresh(feed, &error));
        FILLS(value, pmud_feed_read(feed, &value, NULL));
        FILLS(time_ns, pmud_feed_read(feed, &value, &time_ns));
        FILLS(value, pmud_feed_read_domains(feed, &value, NULL, NULL));
        FILLS(time_ns, pmud_feed_read_domains(feed, &value, &time_ns, NULL));
        FILLS(epoch, pmud_feed_read_domains(feed, &value, NULL, &epoch));
        FILLS(status, pmud_feed_read_each(feed, &value, NULL, &status, &epoch));
        FILLS(epoch, pmud_feed_read_each(feed, &value, NULL, &status, &epoch));
        counter.size = sizeof(counter);
        must(pmud_feed_describe(feed, 0, &counter));
        use_counter(&counter);
        poison_stack();
        pmud_feed_close(feed);
}

int main(int argc, char **argv)
{
        pthread_t thread;

        must(-pthread_create(&thread, NULL, use_scopes, NULL));
        use_scopes(NULL);
        must(-pthread_join(thread, NULL));
        use_lease(0);
        use_lease(PMUD_NO_INLINE);
        if (argc > 1)
                use_feed(argv[1]);
        return 0;
}
