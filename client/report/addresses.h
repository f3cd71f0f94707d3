/*
 * Names for the addresses of one process, from its ELF files, which are read with the viewer's own rights. It
 * remembers the process's mappings and holds their files open, so it still serves when the process has ended.
 */
#pragma once

#include <sys/types.h>

#include "client/report/stack.h"

#define SIGNAL_FRAME "<signal>" /* the function of the frame between a handler and what it interrupted */

struct stack_capture;

/* Set the first block, and zero the rest. */
struct address_space {
        uint32_t pid;
        ino_t region_file; /* a process that does not map it is another, or has run another program since */

        struct code_mapping *mappings; /* by address */
        size_t n_mappings;
        uint32_t tid;      /* the thread in whose folder of /proc they were read */
        uint64_t highest;  /* of all the addresses that it has mapped */
        uint64_t retry_ns; /* until then, an unknown address is no reason to read the mappings again */
        bool has_unwound, has_ended;
};

/* Reads the mappings again. If the process has gone, it keeps the last ones. */
void address_space_refresh(struct address_space *space);
/* Writes "table_lock" or "cache+0x40". False if no symbol covers the address. */
bool address_space_name(const struct address_space *space, uint64_t address, char *buffer, size_t size);
/*
 * The stack of a capture, or NULL if it has none. It reads the mappings again if the stack runs through one
 * that is new or has changed, so call it soon after the capture was taken.
 */
const struct stack_frame *address_space_unwind(struct address_space *space,
                                               const struct stack_capture *capture);
void address_space_clear(struct address_space *space);
