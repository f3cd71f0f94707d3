/* A counter that is opened without pmud, and read by the loop that perf_event_open(2) describes. */
#pragma once

#include <errno.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/harness/arch.h"

typedef const volatile struct perf_event_mmap_page kernel_page;

static inline int open_perf_event(struct perf_event_attr *attr, pid_t tid, int cpu, int group)
{
        attr->size = sizeof(*attr);
        return (int)syscall(SYS_perf_event_open, attr, tid, cpu, group, PERF_FLAG_FD_CLOEXEC);
}

/* A counter of this thread that it may read inline. */
static inline int open_own_counter(uint32_t type, uint64_t config, int group)
{
        struct perf_event_attr attr = {
                .type = type,
                .config = config,
                .config1 = CONFIG1_INLINE,
                .pinned = group < 0,
                .exclude_kernel = 1,
        };
        int fd = open_perf_event(&attr, 0, -1, group);

        attr.exclude_kernel = 0; /* for a PMU with no mode filter */
        return fd < 0 && errno == EINVAL ? open_perf_event(&attr, 0, -1, group) : fd;
}

/* Maps the page through which the kernel describes the counter. Returns NULL if that fails. */
static inline kernel_page *map_kernel_page(int fd)
{
        void *page = mmap(NULL, (size_t)sysconf(_SC_PAGESIZE), PROT_READ, MAP_SHARED, fd, 0);

        return page == MAP_FAILED ? NULL : page;
}

static inline void unmap_kernel_page(kernel_page *page)
{
        munmap((void *)page, (size_t)sysconf(_SC_PAGESIZE));
}

/* Unlike pmud_read, this read has no status and no owner check, and can fault after a migration. */
static inline uint64_t manual_read(kernel_page *page)
{
        uint32_t sequence, index;
        uint64_t count;

        do {
                sequence = page->lock;
                __asm__ volatile("" : : : "memory");
                index = page->index;
                count = (uint64_t)page->offset;
                if (PAGE_IS_READABLE(page) && index) {
                        unsigned unused = 64 - PAGE_WIDTH(page);

                        count += (uint64_t)((int64_t)(read_register(index) << unused) >> unused);
                }
                __asm__ volatile("" : : : "memory");
        } while (page->lock != sequence);
        return count;
}
