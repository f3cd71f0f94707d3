/*
 * Spans of a known cost on any machine: each touch of a fresh page is one event of "page-faults".
 *
 * A thread also takes stray faults: on code or stack that it reaches for the first time, on a sanitizer's
 * shadow of that stack, and on pages that the kernel has moved or evicted. So work whose count must be exact
 * is tried again until faults_so_far() shows that it had none.
 */
#pragma once

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define TRIES_WITH_STRAY_FAULTS 20

/* The calling thread's, by the kernel's own accounts. */
static inline __attribute__((no_sanitize("address", "thread", "undefined"))) size_t faults_so_far(void)
{
        struct rusage usage;

        if (getrusage(RUSAGE_THREAD, &usage) < 0)
                abort();
        return (size_t)(usage.ru_minflt + usage.ru_majflt);
}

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
