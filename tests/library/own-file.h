/* What a process's scopes have recorded, read from its region file with no daemon. */
#pragma once

#include "proto/region_file.h"
#include "tests/library/library.h"

struct recorded {
        struct region_file_header header;
        uint64_t spans, dropped, unplaced;
        uint64_t with_lease; /* of the spans, those that have more counters than ticks */
};

/* -1 if the process has none. */
static inline int open_file_of_scopes(pid_t pid)
{
        CLEANUP(closedirp) DIR *fds = opendir(text("/proc/%d/fd", (int)pid));

        check(fds);
        for (const struct dirent *entry; (entry = readdir(fds));) {
                char link[256] = "";

                if (readlinkat(dirfd(fds), entry->d_name, link, sizeof(link) - 1) > 0 &&
                    strstr(link, REGION_FILE_OF_SCOPES))
                        return openat(dirfd(fds), entry->d_name, O_RDONLY | O_CLOEXEC);
        }
        return -1;
}

/* Of the regions with this name, or with NULL of all. It is all zeros for a process without a file. */
static inline struct recorded recorded_by(pid_t pid, const char *name)
{
        CLEANUP(pmud_region_reader_close) struct region_reader reader = { 0 };
        CLEANUP(closep) int fd = open_file_of_scopes(pid);
        static struct checked_record record;
        struct recorded all = { 0 };
        uint64_t budget = UINT64_MAX;
        int r;

        if (fd < 0)
                return all;
        check_equal(pmud_region_reader_open(&reader, fd), 0);
        while ((r = pmud_region_reader_next(&reader, NS_PER_S, &budget, &record)) > 0) {
                const struct pmud_region_page *page = pmud_region_reader_page(&reader, record.page_at);

                if (name && strcmp(record.name, name) != 0)
                        continue;
                all.spans += page->count;
                all.dropped += page->dropped;
                all.with_lease += record.n_counters > 1 ? page->count : 0;
        }
        check_equal(r, 0);
        pmud_region_header_copy(&all.header, reader.header);
        for (unsigned why = 0; why < N_UNPLACED; why++)
                all.unplaced += all.header.unplaced[why];
        return all;
}
