/* A "pool" hands out many small pieces of memory, and frees them all at once. */
#pragma once

#include <stddef.h>

/* It starts as zeros. */
struct pool {
        struct pool_block *newest;
        size_t used, size; /* of that block */
};

/* Both return memory that is aligned for 64-bit numbers, or NULL. */
void *pool_take(struct pool *pool, size_t size);
void *pool_copy(struct pool *pool, const void *data, size_t size);
void pool_clear(struct pool *pool);

/* Asks for huge pages for memory from malloc(), if it is large. Its page faults would take longer than its
 * use. */
void prefer_huge_pages(void *start, size_t size);
