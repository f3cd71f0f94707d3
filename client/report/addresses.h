/*
 * Names for the addresses of one process, from its ELF files, which are read with the viewer's own rights. It
 * remembers the process's mappings, so it still serves when the process has ended.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Set the first block, and zero the rest. */
struct address_space {
        uint32_t pid;
        ino_t region_file; /* a process that does not map it is another, or has run another program since */

        char *maps; /* the text of /proc/PID/maps, or NULL */
};

/* Reads the mappings again. If the process has gone, it keeps the last ones. */
void address_space_refresh(struct address_space *space);
/* Writes "table_lock" or "cache+0x40". False if no symbol covers the address. */
bool address_space_name(const struct address_space *space, uint64_t address, char *buffer, size_t size);
void address_space_clear(struct address_space *space);
