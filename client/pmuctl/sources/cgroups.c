/* --unit and --cgroup: cgroups with their descendants. They need not exist yet when a command is to start
 * them. */
#include "client/report/cgroups.h"
#include "client/pmuctl/sources/target.h"
#include "client/pmuctl/verb.h"

static int check_all_found(const struct cgroup_counts *counts, struct pmud_error *error)
{
        const struct cgroup_choice *choice = &counts->choice;

        for (size_t item = 0; item < choice->n_items; item++) {
                size_t at = 0;

                while (at < counts->n_sums && !cgroup_choice_matches(choice, item, counts->sums[at]->path))
                        at++;
                if (at < counts->n_sums)
                        continue;
                if (choice->kind == CHOOSE_UNITS)
                        return pmud_fail(
                                error, -EINVAL, "no-such-cgroup",
                                "the system runs no unit \"%s\"; see systemctl list-units, and for a "
                                "user's unit use --cgroup",
                                choice->items[item]);
                return pmud_fail(error, -EINVAL, "no-such-cgroup",
                                 "no cgroup matches \"%s\"; see systemd-cgls, or /proc/PID/cgroup",
                                 choice->items[item]);
        }
        return 0;
}

static int open_cgroups(void *self, struct stat_run *run, struct pmud_error *error)
{
        const struct options *options = run->options;
        struct cgroup_counts *counts = self;

        if (options->units && options->cgroups)
                return fail_usage(error, "--unit and --cgroup are both given; name the unit in --cgroup too");
        return cgroup_choice_parse(&counts->choice, options->units ? CHOOSE_UNITS : CHOOSE_PATTERNS,
                                   options->units ?: options->cgroups, error)
                       ?: cgroup_counts_open(counts, options->socket, run->events, NULL, error)
                       ?: options->command || !cgroup_exists("/") ? 0
                                                                  : check_all_found(counts, error);
}

static int start_cgroups(void *self, struct pmud_error *error)
{
        return cgroup_counts_advance(self, error);
}

/* After a revocation or a restart of the daemon, all further rows show a gap. */
static int read_cgroups(void *self, const struct stat_run *run, struct report *report,
                        struct pmud_error *error)
{
        struct cgroup_counts *counts = self;
        struct pmud_error lost;

        if (cgroup_counts_advance(counts, &lost) < 0)
                say("%s", lost.code == -ECANCELED
                                  ? "the counters were revoked, or pmud has restarted; run this again"
                                  : lost.message);

        if (run->is_over)
                cgroup_counts_add_existing(counts);

        int r = run->is_over && counts->connection ? check_all_found(counts, error) : 0;
        if (r == 0 && run->is_over && counts->n_sums == 0)
                return pmud_fail(error, -ECANCELED, "gone", "nothing was counted; run this again");
        /* The runs of -r must all have the same rows. */
        return r < 0 || cgroup_counts_report(counts, run->options->repeat > 0, report) == 0
                       ? r
                       : pmud_fail_memory(error);
}

static void close_cgroups(void *self)
{
        cgroup_counts_clear(self);
}

const struct stat_target stat_cgroups = {
        .options = OPTION_UNIT | OPTION_CGROUP,
        .software_events = "task-clock,context-switches,page-faults",
        .size = sizeof(struct cgroup_counts),
        .open = open_cgroups,
        .start = start_cgroups,
        .read = read_cgroups,
        .close = close_cgroups,
};
