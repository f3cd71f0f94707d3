/*
 * Functions, variables and lines by their addresses in one program or library. An address is one of the ELF
 * file, as addr2line(1) takes it. Each table is read when it is first needed.
 */
#pragma once

#include <elfutils/libdw.h>

#include "client/report/elf_files.h"
#include "client/report/stack.h"

#define MAX_INLINED 32 /* frames at one address */

/* Ranges of addresses, sorted by their starts. */
struct address_index {
        struct indexed_range *list;
        size_t count;
        bool is_read;
};

/* Set `files`, and zero the rest. */
struct symbols {
        const struct elf_files *files;

        struct address_index table, units;
        Dwarf *dwarf, *common;
        bool has_tried_dwarf;
};

/* The symbol that covers an address, as it is in the file, or NULL. Of aliases it is the public one. */
const char *symbols_find(struct symbols *symbols, uint64_t address, uint64_t *ret_offset);
/* A symbol as its author wrote it, without parameters. The caller frees it. NULL without memory. */
char *symbol_readable(const char *symbol);

/*
 * Fills in the function, file, line and is_inlined of the frames at an address, outermost first, and returns
 * how many there are: at least one. The caller frees each `function`; `file` lasts as long as `symbols`.
 */
size_t symbols_describe(struct symbols *symbols, uint64_t address, struct stack_frame ret[MAX_INLINED]);

/* NULL if there is no debug information. */
Dwarf *symbols_dwarf(struct symbols *symbols);
void symbols_clear(struct symbols *symbols);
