/*
 * Makes and maps region files. A file gets its whole size at once, which takes no memory, and only its start
 * is mapped: a mapping takes address space, and after mlockall(2) memory too.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "client/libpmud/region.h"
#include "proto/page.h"

#define FILE_SIZE (UINT64_C(1) << (sizeof(void *) == 8 ? 40 : 30))

void *pmud_arena_take(struct arena *arena, size_t size, uint64_t *offset)
{
        struct mapping *end = arena->mappings + __atomic_load_n(&arena->n_mappings, __ATOMIC_ACQUIRE);

        size = roundup(size, REGION_FILE_ALIGNMENT);
        for (struct mapping *mapping = arena->mappings; mapping != end; mapping++)
                for (size_t used = PMUD_LOAD(mapping->used);;) {
                        size_t at = size % REGION_PAGE_SIZE ? used : roundup(used, REGION_PAGE_SIZE);

                        if (at + size > mapping->size)
                                break;
                        if (!__atomic_compare_exchange_n(&mapping->used, &used, at + size, true,
                                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED))
                                continue;
                        __atomic_fetch_add(&arena->used, at + size - used, __ATOMIC_RELAXED);
                        if (offset)
                                *offset = mapping->offset + at;
                        return mapping->start + at;
                }
        return NULL;
}

void pmud_arena_add(struct arena *arena, void *start, size_t size)
{
        arena->mappings[arena->n_mappings] = (struct mapping){ start, size, .offset = arena->size };
        PMUD_STORE(arena->size, arena->size + size);
        __atomic_store_n(&arena->n_mappings, arena->n_mappings + 1, __ATOMIC_RELEASE);
}

/* The whole pages of `size` bytes that the file still has beyond its mappings. */
static size_t fit(const struct region_file *file, size_t size)
{
        return MIN(size, file->size - file->arena.size) & -(size_t)getpagesize();
}

int pmud_region_file_create(struct region_file *file, const char *name, size_t size, struct pmud_error *error)
{
        size_t least = roundup(REGION_FILE_HEADER_SIZE + sizeof(struct pmud_page_counter) +
                                       region_record_size(1) + REGION_FILE_ALIGNMENT,
                               (size_t)getpagesize());
        void *start = MAP_FAILED;

        file->size = FILE_SIZE;
        CLEANUP(closep) int fd = pmud_memfd_create(name, least, &file->size, error);
        if (fd < 0)
                return fd;
        if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 || fchmod(fd, 0444) < 0)
                return pmud_fail_system(error, -errno, "seal the file for regions");

        /* A limit on address space or on locked memory may leave room for less. */
        for (size = fit(file, MAX(size, least));; size = MAX(fit(file, size / 2), least))
                if ((start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) != MAP_FAILED)
                        break;
                else if (size == least)
                        return pmud_region_file_fail_room(error);

        /* A core dump would fill all the holes. */
        madvise(start, size, MADV_DONTDUMP);
        pmud_arena_add(&file->arena, start, size);
        file->header = pmud_arena_take(&file->arena, REGION_FILE_HEADER_SIZE, NULL);
        file->header->version = PROTOCOL_VERSION;
        return take_fd(&fd);
}

bool pmud_region_file_grow(struct region_file *file, size_t size)
{
        const struct mapping *last = &file->arena.mappings[file->arena.n_mappings - 1];
        size_t page = getpagesize();

        for (size = fit(file, size); size > 0 && file->arena.n_mappings < MAX_MAPPINGS;
             size = fit(file, size / 2)) {
                /* With an old size of 0, this maps the file once more, from the last mapped page on. */
                char *start = mremap(last->start + last->size - page, 0, page + size, MREMAP_MAYMOVE);

                if (start != MAP_FAILED) {
                        munmap(start, page);
                        pmud_arena_add(&file->arena, start + page, size);
                        return true;
                }
        }
        return false;
}

void pmud_region_file_unmap(struct region_file *file)
{
        for (unsigned i = 0; i < file->arena.n_mappings; i++)
                munmap(file->arena.mappings[i].start, file->arena.mappings[i].size);
}

void pmud_region_set_learn(struct region_set *set)
{
        const struct region_file_header *header = set->file->header;
        uint64_t ticks_hz = PMUD_LOAD(header->invitations.ticks_hz);

        set->roles.fault_ns = PMUD_LOAD(header->costs.fault_ns);
        set->roles.interrupt_ns = PMUD_LOAD(header->costs.interrupt_ns);
        if (set->roles.ns_per_tick == 0 && ticks_hz)
                set->roles.ns_per_tick = 1e9 / (double)ticks_hz;
}

int pmud_region_file_fail_room(struct pmud_error *error)
{
        return pmud_fail(error, -ENOMEM, "no-room",
                         "there is no room for more regions; raise the limits on the size of files, on "
                         "address space, on data and on locked memory (ulimit -f, -v, -d and -l)");
}
