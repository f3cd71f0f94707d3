/* Spans of a known cost on any machine: each touch of a fresh page is one event of "page-faults". */
#pragma once

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A sanitizer's shadow memory would fault too. */
static inline __attribute__((no_sanitize("address", "thread", "undefined"))) void cause_faults(size_t n)
{
        size_t page = (size_t)sysconf(_SC_PAGESIZE), size = (n + 1) * page;
        void *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (area == MAP_FAILED)
                abort();
        madvise(area, size, MADV_NOHUGEPAGE);
        for (size_t i = 0; i < n; i++)
                ((volatile char *)area)[i * page] = 1;
        munmap(area, size);
}
