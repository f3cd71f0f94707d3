/* A client for protocol.sh. It runs 100 scopes, prints how a lease and a feed open, and waits for SIGUSR1. */
#include <pmud.h>
#include <signal.h>
#include <stdio.h>

static void print_outcome(const char *what, int r, const struct pmud_error *error)
{
        printf("%s: %s: %s\n", what, r < 0 ? error->reason : "ok", error->message);
}

int main(void)
{
        const struct pmud_options options = { .size = sizeof(options), .timeout_ms = 60000 };
        struct pmud_lease *lease;
        struct pmud_feed *feed;
        struct pmud_error error;
        sigset_t wanted;
        int number;

        sigemptyset(&wanted);
        sigaddset(&wanted, SIGUSR1);
        sigprocmask(SIG_BLOCK, &wanted, NULL);
        for (int i = 0; i < 100; i++) {
                PMUD_SCOPE("request");
        }
        print_outcome("lease", pmud_lease_open(&lease, "ticks", &options, &error), &error);
        print_outcome("feed", pmud_feed_open(&feed, "cpu-clock", &options, &error), &error);
        fflush(stdout);

        sigwait(&wanted, &number);
        pmud_feed_close(feed);
        pmud_lease_close(lease);
        return 0;
}
