/* Reading whole files and folders, for sysfs, device trees and event files. */
#pragma once

#include <dirent.h>
#include <stddef.h>

/* Reads to the end, and adds a NUL that `size` does not count. -EFBIG beyond `most` bytes. Free `*ret`. */
int file_slurp(int fd, size_t most, char **ret, size_t *size);

/* A folder's entries in version order, without hidden ones. An absent folder has none. */
struct listing {
        struct dirent **entries;
        int count;
};

int listing_read(struct listing *listing, int dir, const char *path);
void listing_clear(struct listing *listing);
