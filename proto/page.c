#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "proto/page.h"

#define PAGE_SIZE_MAX (16 << 20)
/* The size of pmud_counter in the first release, where it ended with `snapshot` and a byte of padding. */
#define RELEASED_COUNTER_SIZE (offsetof(struct pmud_counter, snapshot) + 2)

int pmud_fail_protocol(struct pmud_error *error)
{
        pmud_fail(error, -EPROTO, "protocol",
                  "pmud's answer makes no sense to libpmud %s; check that the socket is pmud's",
                  PMUD_VERSION);
        return -EPROTO;
}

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
        return page[0] == PMUD_LAYOUT_VERSION ? 0 : pmud_fail_protocol(error);
}

int pmud_page_create(void **ret, const char *name, size_t size, struct pmud_error *error)
{
        CLEANUP(closep) int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

        if (fd < 0 || ftruncate(fd, (off_t)size) < 0)
                return pmud_fail_system(error, -errno, "make a shared page");

        uint32_t *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (page == MAP_FAILED)
                return pmud_fail_system(error, -errno, "map a shared page");
        if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) < 0) {
                int r = pmud_fail_system(error, -errno, "seal a shared page");

                munmap(page, size);
                return r;
        }
        page[0] = PMUD_LAYOUT_VERSION;
        page[1] = size;
        *ret = page;
        return take_fd(&fd);
}

bool pmud_counter_is_valid(const struct pmud_page_counter *counter)
{
        return !counter->name[sizeof(counter->name) - 1] && !counter->id.pmu[sizeof(counter->id.pmu) - 1] &&
               !counter->unit[sizeof(counter->unit) - 1] && counter->width <= 64;
}

const struct pmud_page_counter *pmud_page_counter(const void *page, size_t size, uint32_t at,
                                                  uint32_t counter_size, unsigned counter)
{
        if (counter_size < sizeof(struct pmud_page_counter) ||
            !pmud_page_holds(size, at, counter + 1, counter_size))
                return NULL;

        const struct pmud_page_counter *found =
                (const void *)((const char *)page + at + (size_t)counter * counter_size);
        return pmud_counter_is_valid(found) ? found : NULL;
}

const struct pmud_page_counter *pmud_counters_of(ProtobufCBinaryData bytes, size_t *count)
{
        const struct pmud_page_counter *counters = (const void *)bytes.data;
        size_t n = bytes.len / sizeof(*counters);
        bool valid = n > 0 && n <= PMUD_MAX_EVENTS && bytes.len % sizeof(*counters) == 0;

        for (size_t i = 0; valid && i < n; i++)
                valid = pmud_counter_is_valid(&counters[i]);
        *count = valid ? n : 0;
        return valid ? counters : NULL;
}

int pmud_counter_describe(const struct pmud_page_counter *counter, unsigned method, struct pmud_counter *ret)
{
        if (!counter || (ret->size != 0 && ret->size < RELEASED_COUNTER_SIZE))
                return -EINVAL;

        const struct pmud_counter whole = {
                .size = MIN(ret->size ?: RELEASED_COUNTER_SIZE, sizeof(whole)),
                .name = counter->name,
                .pmu = counter->id.pmu,
                .method = pmud_method_name(method),
                .unit = counter->unit,
                .scale = counter->scale,
                .config = counter->id.encoding.config[0],
                .type = counter->id.encoding.type,
                .user = counts_user(counter),
                .kernel = counts_kernel(counter),
                .snapshot = counter->flags & PMUD_COUNTS_SNAPSHOT,
        };
        memcpy(ret, &whole, whole.size);
        return 0;
}
