/* Shared pages, from the daemon's side. Each is shared with one client only. */
#pragma once

#include "base/error.h"

struct page {
        void *data;
        size_t size;
};

/*
 * A page that the daemon writes. `own` is its writable fd, and `shared` a read-only one for the client. A
 * container's root can reopen that for writing, so the daemon trusts nothing that it would read back.
 */
int page_create(struct page *page, const char *name, size_t size, int *own, int *shared,
                struct pmud_error *error);
/* Makes such a page without mapping it, filled with `content` unless that is NULL. */
int page_publish(const char *name, const void *content, size_t size, int *own, int *shared,
                 struct pmud_error *error);
int page_map(struct page *page, int fd, size_t size, bool writable, struct pmud_error *error);
void page_unmap(struct page *page);
/* An fd's mode cannot be narrowed, so this opens the file again. -1 on a failure. */
int page_reopen_read_only(int fd);

/* Whether `fd` is a client's page of exactly that size, which can neither shrink nor be written by its
 * viewers. */
bool page_is_clients(int fd, size_t size);
/* Whether `fd` is a page that the daemon made, of at least that size. */
bool page_is_ours(int fd, size_t size);

/* What a page of that size costs in a quota. */
size_t page_round(size_t size);
