/* Each index of the kernel's page leads the library to its own register, alone and in a read of all. */
#include "base/arch/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"

static const uint32_t zero; /* a lock that never moves, and a lease page's state */

/* A lease of one counter, without a daemon. */
static struct pmud_lease *lease_on(uint32_t index, unsigned width, uint64_t offset, bool protect)
{
        static struct pmud_lease_handle handle;
        struct pmud_slot *slot = handle.slots;

        handle = (struct pmud_lease_handle){ .n_counters = 1 };
        pmud_slot_prepare(slot, &zero, false);
        pmud_slot_watch(slot, &zero, 0);
        if (!pmud_slot_bind(slot, index, width, offset, protect))
                return NULL;
        if (pmud_arch.link)
                pmud_arch.link(&handle, 0, protect);
        slot->owner = handle.reads.owner = pmud_arch_self();
        return (struct pmud_lease *)&handle;
}

static uint64_t read_in_way(unsigned way, uint32_t index, unsigned width, uint64_t offset)
{
        struct pmud_lease *lease = lease_on(index, width, offset, way & 2);
        uint64_t value = 0;

        check(lease);
        check_equal(way & 1 ? pmud_read(lease, &value) : pmud_read_one(lease, 0, &value), 0);
        return value;
}

static void compare_with_the_kernel(int fd, kernel_page *page, unsigned way)
{
        uint64_t before, value, after;
        uint32_t sequence;

        do {
                sequence = page->lock;
                before = kernel_count(&fd, 1);
                value = read_in_way(way, page->index, PAGE_WIDTH(page), (uint64_t)page->offset);
                after = kernel_count(&fd, 1);
        } while (page->lock != sequence);
        check(before > 0);
        check_range(value, before, after);
        check(pmud_arch_read_page(page, PAGE_WIDTH(page), &value));
        check_range(value, after, kernel_count(&fd, 1));
}

/* The counters start at different times, so no two registers hold the same value. */
static void real_registers_give_their_own_counts(void)
{
        static const struct perf_event_attr events[] = { BOARD_EVENTS };
        kernel_page *pages[ARRAY_SIZE(events)];
        int fds[ARRAY_SIZE(events)];
        uint64_t indexes = 0;

        move_to(0, nth_cpu(0));
        for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
                check_call(fds[i] = open_own_counter(events[i].type, events[i].config, -1));
                check(pages[i] = map_kernel_page(fds[i]));
                spin(1000000);
        }
        sleep_ms(1);
        for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
                for (unsigned way = 0; way < 4; way++)
                        compare_with_the_kernel(fds[i], pages[i], way);
                indexes |= UINT64_C(1) << pages[i]->index;
        }
        note("a bit for each index: %#jx", (uintmax_t)indexes);
        check_equal(__builtin_popcountll(indexes), ARRAY_SIZE(events));
}

#ifdef LAST_INDEX /* POWER has no switch, and all its registers are real */
static void on_trap(int signal, siginfo_t *info, void *context)
{
        if (!answer_with_index(&((ucontext_t *)context)->uc_mcontext))
                fail("the instruction at %p reads no counter", info->si_addr);
}

/* With access off every read traps, also of registers that no board has, and the handler decodes it. */
static void every_index_names_its_register(void)
{
        check_call(sigaction(SIGILL, &(struct sigaction){ .sa_sigaction = on_trap, .sa_flags = SA_SIGINFO },
                             NULL));
        if (access(access_switch(), F_OK) == 0)
                root_set(access_switch(), "0");
        for (uint32_t index = 1; index <= LAST_INDEX; index++)
                for (unsigned way = 0; way < 4 && INDEX_IS_COUNTER(index); way++)
                        check_equal(read_in_way(way, index, 32, 1000), 1000 + index);
        for (uint32_t index = 1; index <= LAST_INDEX + 1; index++)
                check_equal(!!lease_on(index, 32, 0, false), index <= LAST_INDEX && INDEX_IS_COUNTER(index));
}
#endif

static const struct test_case cases[] = {
        CASE(real_registers_give_their_own_counts, AS_ROOT | INLINE),
#ifdef LAST_INDEX
        CASE(every_index_names_its_register, 0),
#endif
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
