/* The pages of <pmud/layout.h>, from the client's side: mapping and checking the daemon's, making its own. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/arch/traits.h"
#include "base/counter.h"
#include "base/error.h"

/* Maps a page from the daemon, read-only, and checks its version and that it has `least` bytes. */
int pmud_page_map(const void **ret, size_t *ret_size, int fd, size_t least, struct pmud_error *error);

/* Makes a page that only this process can write, and returns its fd. */
int pmud_page_create(void **ret, const char *name, size_t size, struct pmud_error *error);

/* Whether `count` items of `item_size` bytes at `at` are aligned and lie inside a page of `size` bytes. */
static inline bool pmud_page_holds(size_t size, uint32_t at, uint32_t count, uint32_t item_size)
{
        return at % 8 == 0 && item_size % 8 == 0 && (uint64_t)at + (uint64_t)count * item_size <= size;
}

/* Whether its strings end and its width is possible. */
bool pmud_counter_is_valid(const struct pmud_page_counter *counter);
/* The counters in a field of a message. NULL, with a count of 0, if there is none or one is not valid. */
const struct pmud_page_counter *pmud_counters_of(ProtobufCBinaryData bytes, size_t *count);
/* One counter of a lease page or a feed page; NULL if it is not well formed. */
const struct pmud_page_counter *pmud_page_counter(const void *page, size_t size, uint32_t at,
                                                  uint32_t counter_size, unsigned counter);
/* Fills the caller's struct, up to the size that it states. -EINVAL for too small a size, or no counter. */
int pmud_counter_describe(const struct pmud_page_counter *counter, unsigned method, struct pmud_counter *ret);

/* Fails with -EPROTO, for an answer or a page of the daemon's that is not well formed. */
int pmud_fail_protocol(struct pmud_error *error);
