#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/report/pool.h"

#define FIRST_BLOCK_SIZE ((size_t)64 << 10)
#define LARGEST_BLOCK_SIZE ((size_t)32 << 20)
#define LEAST_FOR_HUGE_PAGES ((size_t)4 << 20)

struct pool_block {
        struct pool_block *older;
        uint64_t data[];
};

void prefer_huge_pages(void *start, size_t size)
{
        size_t into_page = (uintptr_t)start % getpagesize();

        if (size >= LEAST_FOR_HUGE_PAGES)
                madvise((char *)start - into_page, size + into_page, MADV_HUGEPAGE);
}

void *pool_take(struct pool *pool, size_t size)
{
        size = roundup(size, sizeof(uint64_t));
        if (!pool->newest || size > pool->size - pool->used) {
                size_t room = MAX(size, MIN(2 * pool->size + FIRST_BLOCK_SIZE, LARGEST_BLOCK_SIZE));
                struct pool_block *block = malloc(sizeof(*block) + room);

                if (!block)
                        return NULL;
                prefer_huge_pages(block, sizeof(*block) + room);
                block->older = pool->newest;
                *pool = (struct pool){ block, .size = room };
        }
        pool->used += size;
        return (char *)pool->newest->data + pool->used - size;
}

void *pool_copy(struct pool *pool, const void *data, size_t size)
{
        void *copy = pool_take(pool, size);

        return copy && size > 0 ? memcpy(copy, data, size) : copy;
}

void pool_clear(struct pool *pool)
{
        for (struct pool_block *block = pool->newest, *older; block; block = older) {
                older = block->older;
                free(block);
        }
        *pool = (struct pool){ 0 };
}
