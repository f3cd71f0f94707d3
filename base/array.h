/* The one way to grow an array: a pointer that starts as NULL, and a count. */
#pragma once

#include <stdlib.h>
#include <string.h>

/*
 * Adds a zeroed item and returns it; NULL without memory, with the array as it was. The owner may lower the
 * count, and frees the array.
 */
#define APPEND(array, count) \
        ((__typeof__(array))array_append(&(array), &(count), sizeof(__typeof__(*(array)))))

static inline void *array_append(void *array_pointer, size_t *count, size_t item_size)
{
        char *items;

        memcpy(&items, array_pointer, sizeof(items));
        /* The capacity is the next power of two, so it need not be stored. */
        if ((*count & (*count - 1)) == 0) {
                items = reallocarray(items, *count ? 2 * *count : 1, item_size);
                if (!items)
                        return NULL;
                memcpy(array_pointer, &items, sizeof(items));
        }
        return memset(items + (*count)++ * item_size, 0, item_size);
}
