/*
 * A module is a program or library. All processes that map one file share its module, which holds the file
 * open and remembers what was looked up in it. For one thread only.
 */
#pragma once

#include "client/report/symbols.h"

/* What a module says about one address of its code. */
struct code_site {
        uint64_t address;
        Dwarf_Frame *rules; /* for finding the caller's registers, or NULL */
        bool is_stub;       /* in the PLT, on the way from a call to a function of another module */
        const struct stack_frame *last_caller, *last_stack; /* the latest of code_site_stack() */
        size_t n_frames;
        struct stack_frame frames[]; /* outermost first */
};

struct module {
        char *path;
        bool is_permanent; /* the vDSO or a program, as the C library is too: dlclose(3) does not unmap it */
        bool is_stale; /* a look-up has found that its files were written to; module_get() opens them anew */

        /* Private. */
        struct module *next;
        unsigned n_users;
        uint64_t device, inode;
        struct elf_files files;
        struct symbols symbols;
        Dwarf_CFI *eh_frame;
        void *sites; /* for tsearch(3) */
};

/* NULL without memory. A module whose file cannot be opened has a path, and knows nothing else. */
struct module *module_get(const struct mapped_range *range);
void module_put(struct module *module);

/* What to take off the process's addresses to get the module's, given the range that has its code. */
uint64_t module_bias(const struct module *module, const struct mapped_range *range);
/* A number that changes when its file is written to, deleted or replaced. */
uint64_t module_version(const struct module *module);

/* As symbols_find(). */
const char *module_symbol(struct module *module, uint64_t address, uint64_t *ret_offset);
/* It is valid until the next call for any module. NULL without memory. */
struct code_site *module_site(struct module *module, uint64_t address);
/* Adds the site's frames to a stack, which may be NULL. NULL as for stack_frame_get(). */
const struct stack_frame *code_site_stack(struct code_site *site, const struct stack_frame *caller);
