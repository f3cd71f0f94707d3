/* The shared pages of <pmud/layout.h>: making one, and mapping and checking one that the daemon has sent. */
#pragma once

#include "base/arch/traits.h"
#include "base/counter.h"
#include "proto/frame.h"

/* Maps a page from the daemon, read-only, and checks its version and that it has `least` bytes. */
int pmud_page_map(const void **ret, size_t *ret_size, int fd, size_t least, struct pmud_error *error);

/* Returns a memfd of `*size` bytes. It lowers that to fit the process's limit, but not below `least`. */
int pmud_memfd_create(const char *name, size_t least, uint64_t *size, struct pmud_error *error);
/* Makes a page that only this process can write, and returns its fd. */
int pmud_page_create(void **ret, const char *name, size_t size, struct pmud_error *error);

/* Whether its strings end and its width is possible. */
bool pmud_counter_is_valid(const struct pmud_page_counter *counter);
/* The counters in a field of a message. NULL, with a count of 0, if there is none or one is not valid. */
const struct pmud_page_counter *pmud_counters_of(ProtobufCBinaryData bytes, size_t *count);
/* The `count` counters behind a page's header. NULL if they do not fit the page, or one is not valid. */
const struct pmud_page_counter *pmud_page_counters(const void *page, size_t size, size_t header_size,
                                                   size_t count);

/* Where the parts of a feed's page lie, in bytes from its start. <pmud/layout.h> describes them. */
struct feed_page_layout {
        size_t domains_at, samples_at[2], states_at[2], size;
};

struct feed_page_layout pmud_feed_page_layout(size_t n_counters, size_t n_domains);
