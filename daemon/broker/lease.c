#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/arch/arch.h"
#include "daemon/broker/lease.h"
#include "daemon/broker/region.h"
#include "daemon/host/perf.h"
#include "daemon/host/thread.h"

#define LEADERLESS_CHECK_US 400000
/*
 * Most leases end before anyone has looked at their pages. This many may hold two fds in place of
 * mappings.
 */
#define UNMAPPED_MAX 64

size_t lease_page_size(size_t n_counters)
{
        return sizeof(struct pmud_lease_page) + n_counters * sizeof(struct pmud_page_counter);
}

int lease_charge(struct lease *lease, const struct policy *policy, size_t n_counters,
                 struct pmud_error *error)
{
        size_t memory = page_round(lease_page_size(n_counters)) + page_round(sizeof(struct pmud_note_page));

        return holding_charge(&lease->holding, policy, RESOURCE_LEASES, memory, error);
}

/* A record of version 1.0.0 says only whether the event may have a fixed counter. */
static struct encoding encoding_of_seat(const Pmud__State__Seat *seat, const struct capacity *capacity)
{
        if (seat->encoding)
                return message_load_encoding(seat->encoding);
        return seat->has_fixed && seat->fixed < N_FIXED ? capacity->fixed_events[seat->fixed]
                                                        : capacity->general_event;
}

int lease_claim(struct lease *lease, const Pmud__State__Lease *saved, struct pmud_error *error)
{
        struct broker *broker = lease->holding.broker;
        struct claim *claim = &lease->claim;

        if (saved->n_seats == 0)
                return 0;
        if (!(claim->counters = calloc(saved->n_seats, sizeof(*claim->counters))))
                return pmud_fail_memory(error);

        for (size_t i = 0; i < saved->n_seats; i++) {
                int kind = broker_kind_named(broker, saved->seats[i]->pmu);

                if (kind >= 0)
                        claim->counters[claim->count++] = (struct claimed_counter){
                                kind, encoding_of_seat(saved->seats[i],
                                                       &broker->hardware.cores.kinds[kind].capacity)
                        };
        }
        return ledger_enter(&broker->ledger, claim, lease->tid) < 0 ? pmud_fail_memory(error) : 0;
}

static int map_pages(struct lease *lease, int page, int note, struct pmud_error *error)
{
        int r = lease->page.data ? 0 : page_map(&lease->page, page, lease->page.size, true, error);

        return r < 0 ? r : page_map(&lease->note, note, sizeof(struct pmud_note_page), false, error);
}

int lease_take_pages(struct lease *lease, int *page, int *note, struct pmud_error *error)
{
        if (lease->holding.broker->n_unmapped >= UNMAPPED_MAX)
                return map_pages(lease, *page, *note, error);

        lease->holding.broker->n_unmapped++;
        lease->unmapped = true;
        lease->page_fd = take_fd(page);
        lease->note_fd = take_fd(note);
        return 0;
}

static void close_pages(struct lease *lease)
{
        if (!lease->unmapped)
                return;
        lease->holding.broker->n_unmapped--;
        lease->unmapped = false;
        close(lease->page_fd);
        close(lease->note_fd);
}

int lease_map_pages(struct lease *lease, struct pmud_error *error)
{
        int r = lease->unmapped ? map_pages(lease, lease->page_fd, lease->note_fd, error) : 0;

        if (r == 0)
                close_pages(lease);
        return r;
}

int lease_map_leader(struct lease *lease, struct pmud_error *error)
{
        if (lease->n_leaders == 0)
                return 0;

        int r = page_map(&lease->leader_page, lease->leaders[0], getpagesize(), false, error);
        if (r == -EPERM)
                return pmud_fail(
                        error, -ENOMEM, "no-locked-memory",
                        "pmud cannot map another lease's leader: its user's kernel.perf_event_mlock_kb is spent, "
                        "and so is its limit on locked memory; raise that (LimitMEMLOCK=infinity, or ulimit -l)");
        return r;
}

bool lease_is_over(const struct lease *lease)
{
        struct pollfd leader = { .fd = lease->leaders[0] };

        if (lease->n_leaders == 0)
                return !thread_belongs(lease->holding.pid, lease->tid);
        return TEMP_FAILURE_RETRY(poll(&leader, 1, 0)) < 0 || (leader.revents & POLLHUP);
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
        /* On edges, since a leader that has been pushed out may poll as an error for as long as it is. */
        int r = lease->n_leaders == 0 ? watch_leaderless(lease)
                                      : sd_event_add_io(lease->holding.broker->loop, &lease->end,
                                                        lease->leaders[0], EPOLLET, on_leader, lease);

        if (r < 0)
                return pmud_fail_system(error, r, "watch the lease's thread");
        /* Before requests, so that a thread which took over a dead one's number starts afresh. */
        if (lease->end)
                sd_event_source_set_priority(lease->end, SD_EVENT_PRIORITY_NORMAL - 1);
        return 0;
}

static const volatile struct pmud_note_page *note_of(const struct lease *lease)
{
        static const struct pmud_note_page blank;

        return lease_map_pages(lease_of(&lease->holding), NULL) < 0 ? &blank : lease->note.data;
}

int64_t lease_register(const struct lease *lease, const Pmud__State__Seat *seat)
{
        uint32_t index = seat->part < PMUD_MAX_KINDS && seat->counter < PMUD_MAX_EVENTS
                                 ? note_of(lease)->registers[seat->part][seat->counter]
                                 : 0;

        if (index == 0)
                return -1;
        /* POWER's manuals count from PMC1. */
        return pmud_arch.method == PMUD_METHOD_MFSPR ? index : index - 1;
}

static void describe(const struct holding *holding, Pmud__Wire__Holding *description, struct frame *arena)
{
        const struct lease *lease = lease_of(holding);
        uint32_t flags = note_of(lease)->flags;
        struct cpus cpus;

        description->state = flags & PMUD_NOTE_STOPPED ? "stopped"
                             : flags & PMUD_NOTE_LOST  ? "lost"
                                                       : "running";
        PUT(description, gaps, note_of(lease)->gaps);
        PUT(description, regions, lease->n_regions);
        if (pmud_cpus_get_affinity(&cpus, lease->tid) == 0)
                description->cpus = message_cpus(arena, &cpus);
        if (!(flags & PMUD_NOTE_BY_READ))
                return;

        description->method = "read";
        description->note = "the library could not take up the inline method; open the lease with "
                            "PMUD_REQUIRE_INLINE to learn why";
        for (size_t i = 0; i < description->n_events; i++)
                if (description->events[i]->parts > 0)
                        description->events[i]->method = "read";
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
         * Disabling also frees the counters at once, but on Arm and RISC-V it closes their registers, under a
         * reader that may be preempted just before its read.
         */
        bool may_trap = lease->reads_registers &&
                        (pmud_arch.method == PMUD_METHOD_MRS || pmud_arch.method == PMUD_METHOD_MRC ||
                         pmud_arch.method == PMUD_METHOD_CSRR);
        for (unsigned i = 0; i < lease->n_leaders; i++)
                ioctl(lease->leaders[i], may_trap ? PERF_EVENT_IOC_RESET : PERF_EVENT_IOC_DISABLE,
                      may_trap ? PERF_IOC_FLAG_GROUP : 0);
        return 0;
}

static void free_lease(struct holding *holding)
{
        struct lease *lease = lease_of(holding);

        regions_end(lease);
        if (lease->polled)
                LIST_REMOVE(lease, leaderless);
        sd_event_source_disable_unref(lease->end);
        page_unmap(&lease->leader_page);
        while (lease->n_leaders > 0)
                close(lease->leaders[--lease->n_leaders]);
        close_pages(lease);
        page_unmap(&lease->page);
        page_unmap(&lease->note);
        ledger_leave(&holding->broker->ledger, &lease->claim);
        free(lease->claim.counters);
        free(lease);
}

const struct holding_kind lease_kind = { "lease", describe, revoke_lease, free_lease };

void lease_reset_regions(struct lease *lease)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Saved *saved = record_unpack(&arena, &lease->holding.record);
        struct pmud_lease_page *page = lease->page.data;

        PMUD_STORE(page->resets, ++lease->resets);
        if (saved) {
                PUT(saved->lease, resets, lease->resets);
                record_set(&lease->holding.broker->store, &lease->holding.record, &saved->base);
        }
}

static int take_over(struct lease *lease, const Pmud__State__Saved *saved, struct saved_entry *saved_entry)
{
        const Pmud__Wire__Holding *description = saved->holding;
        size_t size = lease_page_size(description->n_events);

        lease->tid = (pid_t)description->tid;
        lease->resets = saved->lease->resets;
        for (size_t i = 0; i < description->n_events; i++)
                lease->reads_registers |= description->events[i]->parts > 0 &&
                                          strcmp(description->events[i]->method ?: "read", "read") != 0;

        for (int *fd = saved_entry->fds; fd < saved_entry->fds + saved_entry->n_fds; fd++)
                if (!lease->page.data && page_is_ours(*fd, size))
                        page_map(&lease->page, *fd, size, true, NULL);
                else if (!lease->note.data && page_is_clients(*fd, sizeof(struct pmud_note_page)))
                        page_map(&lease->note, *fd, sizeof(struct pmud_note_page), false, NULL);
                else if (lease->n_leaders < N_GROUPS && perf_is_event(*fd))
                        lease->leaders[lease->n_leaders++] = take_fd(fd);

        if (!lease->page.data || !lease->note.data || (note_of(lease)->flags & PMUD_NOTE_CLOSED) ||
            lease_map_leader(lease, NULL) < 0 || lease_is_over(lease) ||
            lease_charge(lease, NULL, description->n_events, NULL) < 0 ||
            lease_claim(lease, saved->lease, NULL) < 0 || lease_watch(lease, NULL) < 0)
                return -ESTALE;
        return record_adopt(&lease->holding.broker->store, &lease->holding.record, saved_entry);
}

void lease_restore(struct broker *broker, const Pmud__State__Saved *saved, struct saved_entry *saved_entry)
{
        struct lease *lease = calloc(1, sizeof(*lease));

        if (lease && (holding_restore(&lease->holding, &lease_kind, broker, saved) < 0 ||
                      take_over(lease, saved, saved_entry) < 0))
                holding_end(&lease->holding);
}
