/*
 * The page holds a robust futex that the daemon never unlocks. When a thread ends, the kernel sets
 * FUTEX_OWNER_DIED in each futex on its list. Our list replaces the C library's, which only robust mutexes
 * use.
 */
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "daemon/kernel/process.h"
#include "proto/page.h"

_Static_assert(PMUD_DAEMON_ENDED == FUTEX_OWNER_DIED, "the kernel sets this bit");

int life_page_fd(struct pmud_error *error)
{
        static struct robust_list_head head;
        static struct robust_list entry;
        static int kept = -1;
        struct pmud_life_page *page;

        if (kept >= 0)
                return kept;

        CLEANUP(closep) int fd = pmud_page_create((void **)&page, "pmud-life", sizeof(*page), error);
        if (fd < 0)
                return fd;

        page->state = gettid();
        entry.next = &head.list;
        head = (struct robust_list_head){ { &entry }, (long)((uintptr_t)&page->state - (uintptr_t)&entry) };
        if (syscall(SYS_set_robust_list, &head, sizeof(head)) < 0) {
                int r = pmud_fail_system(error, -errno, "set up the life page");

                munmap(page, sizeof(*page));
                return r;
        }
        return kept = take_fd(&fd);
}
