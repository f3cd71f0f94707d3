#include <sys/ioctl.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "daemon/regions/parking.h"
#include "daemon/store/save.h"
#include "daemon/threads/lease.h"

#define LEADERLESS_CHECK_US 400000
/* Most leases end before anyone has looked at their pages, so this many keep two fds in place of two
 * mappings. */
#define UNMAPPED_MAX 64

static int map_pages(struct lease *lease, int page, int status, struct pmud_error *error)
{
        int r = lease->page.data
                        ? 0
                        : page_map(&lease->page, page, lease_page_size(lease->holding.description->n_events),
                                   true, error);

        return r < 0 ? r : page_map(&lease->status, status, sizeof(struct pmud_note_page), false, error);
}

int lease_take_pages(struct lease *lease, int *page, int *status, struct pmud_error *error)
{
        if (lease->holding.broker->n_unmapped >= UNMAPPED_MAX)
                return map_pages(lease, *page, *status, error);

        lease->holding.broker->n_unmapped++;
        lease->unmapped = true;
        lease->page_fd = take_fd(page);
        lease->status_fd = take_fd(status);
        return 0;
}

static void close_pages(struct lease *lease)
{
        if (!lease->unmapped)
                return;
        lease->holding.broker->n_unmapped--;
        lease->unmapped = false;
        close(lease->page_fd);
        close(lease->status_fd);
}

int lease_map_pages(struct lease *lease, struct pmud_error *error)
{
        int r = lease->unmapped ? map_pages(lease, lease->page_fd, lease->status_fd, error) : 0;

        if (r == 0)
                close_pages(lease);
        return r;
}

static int on_leader(sd_event_source *source, int fd, uint32_t events, void *lease)
{
        if (events & EPOLLHUP)
                holding_end(lease);
        return 0;
}

static int check_leaderless(sd_event_source *source, uint64_t now, void *context)
{
        struct broker *broker = context;

        for (struct lease *lease = LIST_FIRST(&broker->leaderless), *next; lease; lease = next) {
                next = LIST_NEXT(lease, leaderless);
                if (lease_is_over(lease))
                        holding_end(&lease->holding);
        }
        if (LIST_EMPTY(&broker->leaderless))
                broker->leaderless_check = sd_event_source_disable_unref(source);
        else
                sd_event_source_set_time_relative(source, LEADERLESS_CHECK_US);
        return 0;
}

static int watch_leaderless(struct lease *lease)
{
        struct broker *broker = lease->holding.broker;

        if (!broker->leaderless_check) {
                int r = sd_event_add_time_relative(broker->loop, &broker->leaderless_check, CLOCK_MONOTONIC,
                                                   LEADERLESS_CHECK_US, 0, check_leaderless, broker);
                if (r < 0)
                        return r;
                sd_event_source_set_enabled(broker->leaderless_check, SD_EVENT_ON);
        }
        LIST_INSERT_HEAD(&broker->leaderless, lease, leaderless);
        lease->polled = true;
        return 0;
}

int lease_watch(struct lease *lease, struct pmud_error *error)
{
        /*
         * Edge-triggered, since a leader that has been pushed out may poll as an error for as long as it is.
         */
        int r = lease->leaders.count == 0 ? watch_leaderless(lease)
                                          : sd_event_add_io(lease->holding.broker->loop, &lease->end,
                                                            lease->leaders.fds[0], EPOLLET, on_leader, lease);

        if (r < 0)
                return pmud_fail_system(error, r, "watch the lease's thread");
        /*
         * A thread's end is served before requests, so that a new thread with the same number starts afresh.
         */
        if (lease->end)
                sd_event_source_set_priority(lease->end, SD_EVENT_PRIORITY_NORMAL - 1);
        return 0;
}

const volatile struct pmud_note_page *lease_status(const struct lease *lease)
{
        static const struct pmud_note_page blank;

        return lease_map_pages(lease_of(&lease->holding), NULL) < 0 ? &blank : lease->status.data;
}

static void describe(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena)
{
        const struct lease *lease = lease_of(holding);
        uint32_t flags = lease_status(lease)->flags;
        struct cpus cpus;

        row->state = flags & PMUD_NOTE_STOPPED ? "stopped" : flags & PMUD_NOTE_LOST ? "lost" : "running";
        PUT(row, gaps, lease_status(lease)->gaps);
        PUT(row, regions, lease->n_regions);
        if (pmud_cpus_get_affinity(&cpus, holding->target.tid) == 0)
                row->cpus = message_cpus(arena, &cpus);
        if (!(flags & PMUD_NOTE_BY_READ))
                return;

        row->method = "read";
        row->note = "the library could not take up the inline method; open the lease with "
                    "PMUD_REQUIRE_INLINE to learn why";

        struct pmud_page_counter *counters = (struct pmud_page_counter *)row->counters.data;
        for (size_t i = 0; i < holding->description->n_events; i++)
                if (counters[i].method == PMUD_METHOD_RING)
                        row->method = "mixed";
                else if (counters[i].parts > 0)
                        counters[i].method = PMUD_METHOD_READ;
}

static int revoke_lease(struct holding *holding, struct pmud_error *error)
{
        struct lease *lease = lease_of(holding);
        int r = lease_map_pages(lease, error);

        if (r < 0)
                return r;

        struct pmud_lease_page *page = lease->page.data;
        PMUD_STORE(page->state, PMUD_STATE_REVOKED);
        __atomic_store_n(&page->generation, 2, __ATOMIC_SEQ_CST);

        /*
         * Either request makes the kernel write the counters' pages, which sends a reader to its slow path.
         * Disabling also frees the counters at once, but on some architectures it closes their registers,
         * under a reader that may be preempted just before its read.
         */
        bool may_trap = lease_reads_registers(lease) && pmud_arch_traits(pmud_arch.method)->closes_with_event;
        for (unsigned i = 0; i < lease->leaders.count; i++)
                ioctl(lease->leaders.fds[i], may_trap ? PERF_EVENT_IOC_RESET : PERF_EVENT_IOC_DISABLE,
                      may_trap ? PERF_IOC_FLAG_GROUP : 0);
        return 0;
}

static void clear_lease(struct holding *holding)
{
        struct lease *lease = lease_of(holding);

        regions_park(lease);
        regions_end(lease);
        if (lease->polled)
                LIST_REMOVE(lease, leaderless);
        sd_event_source_disable_unref(lease->end);
        leaders_close(&lease->leaders);
        close_pages(lease);
        page_unmap(&lease->page);
        page_unmap(&lease->status);
        premap_end(&lease->premap);
        ledger_leave(&holding->broker->ledger, &lease->claim);
        free(lease->claim.counters);
}

const struct holding_kind lease_kind = { "lease", sizeof(struct lease), describe, revoke_lease, clear_lease };

static bool may_reset(const struct caller *caller, pid_t wanted, uid_t uid, pid_t pid)
{
        return (!wanted || wanted == pid) && (caller->uid == uid || (caller->rights & RIGHT(ADMINISTER)));
}

void leases_reset_regions(struct broker *broker, const struct caller *caller, pid_t pid)
{
        struct holding *holding;

        TAILQ_FOREACH(holding, &broker->holdings, link) {
                struct lease *lease = lease_of(holding);

                /* A lease with regions has its pages mapped. */
                if (lease && lease->n_regions > 0 && may_reset(caller, pid, holding->uid, holding->pid)) {
                        PMUD_STORE(((struct pmud_lease_page *)lease->page.data)->resets, ++lease->resets);
                        save_lease(lease, -1, -1);
                }
        }
        for (struct region *region = TAILQ_FIRST(&broker->regions), *next; region; region = next) {
                next = TAILQ_NEXT(region, link);
                if (may_reset(caller, pid, region->origin.uid, region->origin.pid))
                        region_reset(region);
        }
}
