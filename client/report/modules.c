#include <search.h>
#include <string.h>
#include <sys/resource.h>

#include "base/util.h"
#include "client/report/modules.h"

#define MAX_SITES 32768  /* in all modules; each takes about 500 bytes */
#define MAX_UNUSED 16    /* modules with tables that are kept for processes to come */
#define PLT_HEAD_SIZE 32 /* on arm64 and RISC-V */

static struct {
        struct module *modules; /* the one that was last asked for comes first */
        size_t n_sites, n_fds;
} all;

static void free_site(void *pointer)
{
        struct code_site *site = pointer;

        for (size_t i = 0; i < site->n_frames; i++)
                free((char *)site->frames[i].function);
        free(site->rules);
        free(site);
        all.n_sites--;
}

static size_t count_fds(const struct elf_files *files)
{
        return !!files->mapped.elf + !!files->debug.elf + !!files->common.elf;
}

static void free_module(struct module *module)
{
        all.n_fds -= count_fds(&module->files);
        tdestroy(module->sites, free_site);
        dwarf_cfi_end(module->eh_frame);
        symbols_clear(&module->symbols);
        elf_files_close(&module->files);
        free(module->path);
        free(module);
}

/* Frees the modules that no process maps, but for the latest `n_kept` of those whose tables have been read.
 */
static void free_unused(size_t n_kept)
{
        for (struct module **link = &all.modules, *module; (module = *link);) {
                bool is_kept = module->n_users == 0 && module->symbols.table.is_read && n_kept > 0;

                n_kept -= is_kept;
                if (module->n_users > 0 || is_kept) {
                        link = &module->next;
                } else {
                        *link = module->next;
                        free_module(module);
                }
        }
}

/* Modules get half of the fds that this process may have. */
static bool has_fds_left(void)
{
        struct rlimit limit;

        return getrlimit(RLIMIT_NOFILE, &limit) == 0 && all.n_fds < limit.rlim_cur / 2;
}

static void open_module(struct module *module, const struct mapped_range *range)
{
        GElf_Phdr segment;

        if (!has_fds_left())
                free_unused(0);
        if (!has_fds_left())
                return;
        elf_files_open(&module->files, range);
        all.n_fds += count_fds(&module->files);
        module->is_permanent = strcmp(range->path, VDSO_PATH) == 0;
        for (int i = 0; gelf_getphdr(module->files.mapped.elf, i, &segment); i++)
                module->is_permanent |= segment.p_type == PT_INTERP;
}

static bool is_readable(struct module *module)
{
        module->is_stale = module->is_stale || elf_files_have_changed(&module->files);
        return module->files.mapped.elf && !module->is_stale;
}

/* Takes the module of that file off the list. One that failed to open may open through another process. */
static struct module *take_known(const struct mapped_range *range)
{
        for (struct module **link = &all.modules, *module; (module = *link); link = &module->next)
                if (module->inode == range->inode && module->device == range->device &&
                    strcmp(module->path, range->path) == 0 && is_readable(module)) {
                        *link = module->next;
                        return module;
                }
        return NULL;
}

struct module *module_get(const struct mapped_range *range)
{
        struct module *module = take_known(range);

        if (!module) {
                CLEANUP(freep) char *path = strdup(range->path);

                if (!path || !(module = malloc(sizeof(*module))))
                        return NULL;
                *module = (struct module){ take_pointer(&path), .device = range->device,
                                           .inode = range->inode, .symbols.files = &module->files };
                open_module(module, range);
        }
        module->n_users++;
        module->next = all.modules;
        all.modules = module;
        return module;
}

void module_put(struct module *module)
{
        if (module && --module->n_users == 0)
                free_unused(MAX_UNUSED);
}

uint64_t module_bias(const struct module *module, const struct mapped_range *range)
{
        uint64_t file_start = range->start - range->offset;
        GElf_Phdr segment;

        for (int i = 0; gelf_getphdr(module->files.mapped.elf, i, &segment); i++)
                if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
                    range->offset < segment.p_offset + segment.p_filesz &&
                    segment.p_offset < range->offset + (range->end - range->start))
                        return file_start + segment.p_offset - segment.p_vaddr;
        return file_start;
}

uint64_t module_version(const struct module *module)
{
        struct stat status;

        if (!module->files.mapped.elf || fstat(module->files.mapped.fd, &status) < 0)
                return 0;
        return (uint64_t)status.st_ctim.tv_sec * NS_PER_S + (uint64_t)status.st_ctim.tv_nsec +
               status.st_nlink;
}

const char *module_symbol(struct module *module, uint64_t address, uint64_t *ret_offset)
{
        return is_readable(module) ? symbols_find(&module->symbols, address, ret_offset) : NULL;
}

/* Code that is built without unwind tables has its rules among the debug information. */
static Dwarf_Frame *find_rules(struct module *module, uint64_t address)
{
        Dwarf_Frame *rules;

        module->eh_frame = module->eh_frame ?: dwarf_getcfi_elf(module->files.mapped.elf);
        if (dwarf_cfi_addrframe(module->eh_frame, address, &rules) == 0 ||
            dwarf_cfi_addrframe(dwarf_getcfi(symbols_dwarf(&module->symbols)), address, &rules) == 0)
                return rules;
        return NULL;
}

static bool is_in_section(const struct module *module, uint64_t address, const char *name, uint64_t from)
{
        GElf_Shdr header;

        return elf_section(module->files.mapped.elf, name, &header) && address >= header.sh_addr + from &&
               address - header.sh_addr < header.sh_size;
}

/* The head of the PLT calls the dynamic linker, and has a frame. Without rules it cannot be unwound. */
static bool is_stub(const struct module *module, const struct code_site *site)
{
        return is_in_section(module, site->address, ".plt", site->rules ? 0 : PLT_HEAD_SIZE) ||
               is_in_section(module, site->address, ".plt.got", 0) ||
               is_in_section(module, site->address, ".plt.sec", 0);
}

static struct code_site *make_site(struct module *module, uint64_t address)
{
        struct code_site *site = calloc(1, sizeof(*site) + MAX_INLINED * sizeof(*site->frames));

        if (!site)
                return NULL;
        all.n_sites++;
        site->address = address;
        site->n_frames = 1;
        if (is_readable(module)) {
                site->n_frames = symbols_describe(&module->symbols, address, site->frames);
                site->rules = find_rules(module, address);
                site->is_stub = !site->frames[0].function && is_stub(module, site);
        }
        for (size_t i = 0; i < site->n_frames; i++) {
                struct stack_frame *frame = &site->frames[i];

                frame->module = module->path;
                frame->offset = frame->function && frame->function[0] ? 0 : address;
        }
        return realloc(site, sizeof(*site) + site->n_frames * sizeof(*site->frames)) ?: site;
}

struct code_site *module_site(struct module *module, uint64_t address)
{
        struct code_site **known = tfind(&address, &module->sites, compare_uint64);

        if (known)
                return *known;
        if (all.n_sites >= MAX_SITES)
                for (struct module *other = all.modules; other; other = other->next)
                        tdestroy(take_pointer(&other->sites), free_site);

        struct code_site *site = make_site(module, address);
        if (site && !tsearch(site, &module->sites, compare_uint64))
                free_site(take_pointer(&site));
        return site;
}

const struct stack_frame *code_site_stack(struct code_site *site, const struct stack_frame *caller)
{
        const struct stack_frame *stack = caller;

        if (site->last_stack && site->last_caller == caller)
                return site->last_stack;
        for (size_t i = 0; i < site->n_frames; i++) {
                site->frames[i].caller = stack;
                if (!(stack = stack_frame_get(&site->frames[i])))
                        return NULL;
        }
        site->last_caller = caller;
        return site->last_stack = stack;
}
