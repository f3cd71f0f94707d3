/* The recorder's tables in this process. proto/recorder.h says where a thread's entry lies. */
#include <sys/mman.h>
#include <sys/param.h>

#include "client/libpmud/scope.h"

static const volatile struct recorder_entry *table_at(const struct process *process, unsigned number)
{
        return __atomic_load_n(&process->entries.tables[number], __ATOMIC_ACQUIRE);
}

unsigned pmud_entries_count(const struct process *process)
{
        unsigned mapped = __atomic_load_n(&process->entries.n_tables, __ATOMIC_ACQUIRE), count = 0;

        while (count < mapped && table_at(process, count)->tid != RECORDER_STOPPED)
                count++;
        return count;
}

static const volatile struct recorder_entry *search(const struct process *process, unsigned n_tables,
                                                    uint32_t tid)
{
        for (unsigned number = 0; number < n_tables; number++) {
                const volatile struct recorder_entry *table = table_at(process, number);

                for (unsigned probe = 0; probe < RECORDER_PROBES; probe++)
                        if (table[(tid + probe) % RECORDER_ENTRIES(number)].tid == tid)
                                return &table[(tid + probe) % RECORDER_ENTRIES(number)];
        }
        return NULL;
}

static void cause_page_fault(void)
{
        volatile char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (page == MAP_FAILED)
                return;
        /* After mlockall(2) the page is there already. */
        munlock((void *)page, 1);
        madvise((void *)page, 1, MADV_DONTNEED);
        *page = 1;
        munmap((void *)page, 1);
}

bool pmud_entries_find(const struct process *process, uint32_t tid, bool enrol, struct entry *ret)
{
        unsigned n_tables = pmud_entries_count(process);

        *ret = (struct entry){ 0 };
        if (n_tables == 0)
                return false;
        ret->ticks_hz = PMUD_LOAD(process->file.header->invitations.ticks_hz);
        if (ret->ticks_hz == 0)
                return false;
        ret->shared = search(process, n_tables, tid);
        if (!ret->shared && enrol) {
                cause_page_fault();
                ret->shared = search(process, n_tables, tid);
        }
        if (entry_is_stale(ret))
                ret->shared = NULL;
        ret->tid = tid;
        ret->has_interrupts = PMUD_LOAD(process->entries.has_interrupts);
        ret->clock_offset_ns = PMUD_LOAD(process->entries.clock_offset_ns);
        return ret->shared;
}

int pmud_entries_take(struct process *process, const struct frame *reply)
{
        const Pmud__Wire__TableGrant *grant = frame_reply(reply)->table;
        struct entries *entries = &process->entries;
        int64_t clock_offset_ns = 0;

        if (!grant && frame_reply(reply)->has_retry_ms)
                return -EAGAIN;
        entries->were_refused = true;
        if (!grant || reply->n_fds != 1 || grant->number >= RECORDER_TABLES ||
            grant->number > entries->n_tables || !pmud_clock_is_usable(&clock_offset_ns))
                return -EOPNOTSUPP;

        size_t size = RECORDER_ENTRIES(grant->number) * sizeof(struct recorder_entry);
        void *table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, reply->fds[0], 0);
        if (table == MAP_FAILED)
                return -EOPNOTSUPP;
        madvise(table, size, MADV_DONTFORK);
        entries->were_refused = false;
        PMUD_STORE(entries->clock_offset_ns, clock_offset_ns);
        if (grant->viewer_ms && pmud_scope_settings.timeout_ms)
                PMUD_STORE(entries->watched_by_ns,
                           clock_ns(CLOCK_MONOTONIC) +
                                   MIN(grant->viewer_ms, pmud_scope_settings.timeout_ms) * NS_PER_MS);
        PMUD_STORE(entries->has_interrupts, grant->interrupts);
        __atomic_store_n(&entries->tables[grant->number], table, __ATOMIC_RELEASE);
        __atomic_store_n(&entries->n_tables, grant->number + 1, __ATOMIC_RELEASE);
        return 0;
}
