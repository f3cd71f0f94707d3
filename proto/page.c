#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "proto/page.h"

#define PAGE_SIZE_MAX (16 << 20)
#define CACHE_LINE 64

int pmud_page_map(const void **ret, size_t *ret_size, int fd, size_t least, struct pmud_error *error)
{
        struct stat file;

        if (fstat(fd, &file) < 0 || file.st_size < (off_t)least || file.st_size > PAGE_SIZE_MAX)
                return pmud_fail_protocol(error);

        const uint32_t *page = mmap(NULL, file.st_size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
        if (page == MAP_FAILED)
                return pmud_fail_system(error, -errno, "map pmud's page");
        *ret = page;
        *ret_size = file.st_size;
        return page[0] == PROTOCOL_VERSION ? 0 : pmud_fail_protocol(error);
}

int pmud_memfd_create(const char *name, size_t least, uint64_t *size, struct pmud_error *error)
{
        struct rlimit limit = { RLIM_INFINITY };

        /* Sizing a file beyond this limit would raise SIGXFSZ. */
        getrlimit(RLIMIT_FSIZE, &limit);
        if (limit.rlim_cur < least)
                return pmud_fail(
                        error, -EFBIG, "file-size-limit",
                        "the limit on the size of files is too low for memory that is shared with pmud; "
                        "raise it to at least %zu KiB (ulimit -f, LimitFSIZE=)",
                        (least + 1023) / 1024);
        if (limit.rlim_cur < *size)
                *size = limit.rlim_cur;

        CLEANUP(closep) int fd = fd_above_stdio(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
        if (fd < 0 || ftruncate(fd, (off_t)*size) < 0)
                return pmud_fail_system(error, -errno, "make shared memory");
        return take_fd(&fd);
}

int pmud_page_create(void **ret, const char *name, size_t size, struct pmud_error *error)
{
        CLEANUP(closep) int fd = pmud_memfd_create(name, size, &(uint64_t){ size }, error);

        if (fd < 0)
                return fd;

        uint32_t *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (page == MAP_FAILED)
                return pmud_fail_system(error, -errno, "map a shared page");
        if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) < 0) {
                int r = pmud_fail_system(error, -errno, "seal a shared page");

                munmap(page, size);
                return r;
        }
        page[0] = PROTOCOL_VERSION;
        *ret = page;
        return take_fd(&fd);
}

bool pmud_counter_is_valid(const struct pmud_page_counter *counter)
{
        return !counter->name[sizeof(counter->name) - 1] && !counter->id.pmu[sizeof(counter->id.pmu) - 1] &&
               !counter->unit[sizeof(counter->unit) - 1] && counter->width <= 64;
}

const struct pmud_page_counter *pmud_page_counters(const void *page, size_t size, size_t header_size,
                                                   size_t count)
{
        const struct pmud_page_counter *counters = (const void *)((const char *)page + header_size);

        if (count == 0 || count > PMUD_MAX_EVENTS || header_size + count * sizeof(*counters) > size)
                return NULL;
        for (size_t i = 0; i < count; i++)
                if (!pmud_counter_is_valid(&counters[i]))
                        return NULL;
        return counters;
}

const struct pmud_page_counter *pmud_counters_of(ProtobufCBinaryData bytes, size_t *count)
{
        size_t n = bytes.len / sizeof(struct pmud_page_counter);
        const struct pmud_page_counter *counters = bytes.len > 0 && bytes.len % sizeof(*counters) == 0
                                                           ? pmud_page_counters(bytes.data, bytes.len, 0, n)
                                                           : NULL;

        *count = counters ? n : 0;
        return counters;
}

/* The daemon writes one sample while subscribers read the other, so they share no cache line. */
struct feed_page_layout pmud_feed_page_layout(size_t n_counters, size_t n_domains)
{
        size_t domains_at = sizeof(struct pmud_feed_page) + n_counters * sizeof(struct pmud_page_counter);
        size_t first = roundup(domains_at + n_domains * sizeof(struct pmud_feed_domain), CACHE_LINE);
        size_t states = sizeof(struct pmud_feed_sample) + (1 + n_domains) * n_counters * sizeof(uint64_t);
        size_t size = roundup(states + n_domains * sizeof(struct pmud_feed_domain_state), CACHE_LINE);
        size_t second = first + size;

        return (struct feed_page_layout){
                domains_at, { first, second }, { first + states, second + states }, second + size
        };
}
