#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/kernel/perf.h"
#include "daemon/regions/region_file.h"
#include "proto/slow.h"

int region_file_refuse(struct pmud_error *error)
{
        pmud_fail(error, -EINVAL, "bad-page",
                  "the region's page is not a sealed memfd of the right size; open regions through libpmud");
        return -EINVAL;
}

int region_file_new(struct region_file **ret, int *fd, uint32_t number, size_t n_counters, bool slow_spans,
                    struct pmud_error *error)
{
        size_t page_size = pmud_region_size(n_counters, slow_spans);
        size_t most = number ? REGIONS_MAX * page_round(page_size) : page_size;
        struct region_file *file;
        struct stat status;

        /* Only a memfd has seals, and any other file might block the stat. */
        if (fcntl(*fd, F_GET_SEALS) < 0 || fstat(*fd, &status) < 0 || status.st_size < (off_t)page_size ||
            status.st_size > (off_t)most || !page_is_clients(*fd, status.st_size))
                return region_file_refuse(error);
        if (!(file = malloc(sizeof(*file)))) {
                pmud_fail_memory(error);
                return -ENOMEM;
        }

        *file = (struct region_file){ 1,         take_fd(fd), status.st_ino, status.st_size,
                                      page_size, slow_spans,  number };
        TAILQ_INIT(&file->regions);
        *ret = file;
        return 0;
}

void region_file_put(struct region_file *file)
{
        if (!file || --file->references > 0)
                return;
        close(file->fd);
        free(file);
}

int region_file_check_offset(const struct region_file *file, uint64_t offset, struct pmud_error *error)
{
        return offset % page_round(file->page_size) == 0 && offset <= file->size - file->page_size
                       ? 0
                       : region_file_refuse(error);
}
