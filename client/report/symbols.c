#include <ctype.h>
#include <dwarf.h>
#include <string.h>

#define HAVE_DECL_BASENAME 1 /* or libiberty declares its own */
#include <libiberty/demangle.h>
#undef ARRAY_SIZE

#include "base/array.h"
#include "base/util.h"
#include "client/report/symbols.h"

#define MAX_SYMBOL 4096 /* the rest of a longer one is left out */
#define LONG_NAME 80    /* a longer one loses its template arguments */
#define MAX_SCOPES 256  /* blocks and inlined calls inside each other */

/* A symbol, a compilation unit or a function. */
struct indexed_range {
        uint64_t start, end;
        const char *symbol;
        bool is_local;
        Dwarf_Off die;
        struct address_index *functions; /* of a unit; the range of the unit that is_first owns it */
        bool is_first;
};

/* Of symbols with one address, the public one comes last: `write`, after `__write` and `__GI___libc_write`.
 */
static int compare_ranges(const void *left, const void *right)
{
        const struct indexed_range *a = left, *b = right;

        if (a->start != b->start || !a->symbol)
                return COMPARE(a->start, b->start);
        return COMPARE(b->is_local, a->is_local) ?: COMPARE(strspn(b->symbol, "_"), strspn(a->symbol, "_"))
               ?: COMPARE(strcspn(b->symbol, "@"), strcspn(a->symbol, "@")) ?: strcmp(b->symbol, a->symbol);
}

static void finish_index(struct address_index *index)
{
        if (index->count > 0)
                qsort(index->list, index->count, sizeof(*index->list), compare_ranges);
        index->is_read = true;
}

/* The last range that starts at or below the address, if it covers it. */
static struct indexed_range *find_range(const struct address_index *index, uint64_t address)
{
        size_t low = 0, high = index->count;

        while (low < high) {
                size_t middle = low + (high - low) / 2;

                if (index->list[middle].start <= address)
                        low = middle + 1;
                else
                        high = middle;
        }
        return low > 0 && address < index->list[low - 1].end ? &index->list[low - 1] : NULL;
}

/* False if the file has no such table. */
static bool read_table(struct address_index *table, Elf *elf, const char *name)
{
        GElf_Shdr header;
        Elf_Scn *section = elf_section(elf, name, &header);
        Elf_Data *data = section && header.sh_type != SHT_NOBITS ? elf_getdata(section, NULL) : NULL;
        GElf_Sym symbol;

        for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
                const char *text = elf_strptr(elf, header.sh_link, symbol.st_name);
                struct indexed_range *range;

                if (text && text[0] && symbol.st_size > 0 && symbol.st_shndx != SHN_UNDEF &&
                    symbol.st_shndx != SHN_ABS && GELF_ST_TYPE(symbol.st_info) != STT_TLS &&
                    (range = APPEND(table->list, table->count)))
                        *range = (struct indexed_range){ symbol.st_value, symbol.st_value + symbol.st_size,
                                                         text, GELF_ST_BIND(symbol.st_info) == STB_LOCAL };
        }
        return data;
}

const char *symbols_find(struct symbols *symbols, uint64_t address, uint64_t *ret_offset)
{
        const struct elf_files *files = symbols->files;

        if (!symbols->table.is_read) {
                if (!read_table(&symbols->table, files->debug.elf, ".symtab") &&
                    !read_table(&symbols->table, files->mapped.elf, ".symtab"))
                        read_table(&symbols->table, files->mapped.elf, ".dynsym");
                finish_index(&symbols->table);
        }

        const struct indexed_range *range = find_range(&symbols->table, address);
        if (!range)
                return NULL;
        *ret_offset = address - range->start;
        return range->symbol;
}

/* Turns "map<int, pair<int, int> >::find" into "map<>::find". Rust's "<T as Trait>" and "operator<" stay. */
static void drop_template_arguments(char *name)
{
        size_t length = 0, depth = 0;

        for (const char *from = name; *from; from++) {
                if (depth > 0) {
                        depth += *from == '<';
                        depth -= *from == '>' && from[-1] != '-';
                        if (depth > 0)
                                continue;
                } else if (*from == '<' && length > 0 &&
                           (isalnum((unsigned char)name[length - 1]) || name[length - 1] == '_')) {
                        depth = length < 8 || memcmp(name + length - 8, "operator", 8) != 0;
                }
                name[length++] = *from;
        }
        name[length] = '\0';
}

/* NULL unless it is a symbol of Rust or C++. Rust comes first, since its older symbols are valid C++ too. */
static char *demangle(const char *symbol)
{
        char *name = rust_demangle(symbol, DMGL_NO_OPTS) ?: cplus_demangle_v3(symbol, DMGL_NO_OPTS);

        if (name && strlen(name) > LONG_NAME)
                drop_template_arguments(name);
        return name;
}

char *symbol_readable(const char *symbol)
{
        /* What compilers add to the parts and copies that they make of a function. */
        static const char *const suffixes[] = { ".cold", ".constprop",   ".isra",
                                                ".llvm", ".localalias",  ".lto_priv",
                                                ".part", ".specialized", ".__uniq" };
        size_t length = strcspn(symbol, "@");
        CLEANUP(freep) char *name = strndup(symbol, length < MAX_SYMBOL ? length : MAX_SYMBOL);

        if (!name)
                return NULL;
        for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
                char *suffix = strstr(name, suffixes[i]);
                const char *after = suffix ? suffix + strlen(suffixes[i]) : NULL;

                if (suffix && (after[0] == '\0' || (after[0] == '.' && isdigit((unsigned char)after[1]))))
                        *suffix = '\0';
        }
        return demangle(name) ?: take_pointer(&name);
}

/* libdw 0.188 reads beyond a section of strings that does not end in a NUL. */
static Dwarf *begin_dwarf(Elf *elf)
{
        static const char *const names[] = { ".debug_str", ".debug_line_str" };
        Dwarf *dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
        GElf_Shdr header;

        for (size_t i = 0; dwarf && i < ARRAY_SIZE(names); i++) {
                const Elf_Data *data = elf_getdata(elf_section(elf, names[i], &header), NULL);

                if (data && data->d_buf && data->d_size > 0 &&
                    ((const char *)data->d_buf)[data->d_size - 1] != '\0')
                        dwarf_end(take_pointer(&dwarf));
        }
        return dwarf;
}

Dwarf *symbols_dwarf(struct symbols *symbols)
{
        const struct elf_files *files = symbols->files;

        if (symbols->has_tried_dwarf)
                return symbols->dwarf;
        symbols->has_tried_dwarf = true;
        if (files->common.elf)
                symbols->common = begin_dwarf(files->common.elf);
        /* Without the file of dwz, libdw would open whatever path the link names. */
        if (!files->mapped.elf || files->lacks_common || (files->common.elf && !symbols->common))
                return NULL;
        symbols->dwarf = begin_dwarf(elf_files_dwarf(files));
        if (symbols->dwarf && symbols->common)
                dwarf_setalt(symbols->dwarf, symbols->common);
        return symbols->dwarf;
}

static int add_ranges(Dwarf_Die *die, void *argument)
{
        struct address_index *index = argument;
        struct indexed_range *range;
        Dwarf_Addr base, start, end;

        /* The linker puts code that it has discarded at 0. */
        for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
                if (start > 0 && start < end && (range = APPEND(index->list, index->count)))
                        *range = (struct indexed_range){ start, end, .die = dwarf_dieoffset(die) };
        return DWARF_CB_OK;
}

/* libdw's own index of units needs .debug_aranges, which clang does not write. */
static void read_units(struct address_index *units, Dwarf *dwarf)
{
        Dwarf_Die die;

        for (Dwarf_CU *unit = NULL;
             dwarf && dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0;) {
                size_t first = units->count;

                add_ranges(&die, units);
                if (first == units->count)
                        continue;

                struct address_index *functions = calloc(1, sizeof(*functions));
                for (size_t i = first; i < units->count; i++) {
                        units->list[i].functions = functions;
                        units->list[i].is_first = i == first;
                }
        }
        finish_index(units);
}

/* Finds the compilation unit, and returns its index of functions. NULL if none covers the address. */
static const struct address_index *find_unit(struct symbols *symbols, uint64_t address, Dwarf_Die *ret)
{
        if (!symbols->units.is_read)
                read_units(&symbols->units, symbols_dwarf(symbols));

        const struct indexed_range *unit = find_range(&symbols->units, address);
        if (!unit || !unit->functions || !dwarf_offdie(symbols->dwarf, unit->die, ret))
                return NULL;
        if (!unit->functions->is_read) {
                dwarf_getfuncs(ret, add_ranges, unit->functions, 0);
                finish_index(unit->functions);
        }
        return unit->functions;
}

/* Moves on to the block or inlined call in `scope` that covers the address. */
static bool enter_scope(Dwarf_Die *scope, uint64_t address)
{
        for (int end = dwarf_child(scope, scope); end == 0; end = dwarf_siblingof(scope, scope))
                if (dwarf_haspc(scope, address) > 0)
                        return true;
        return false;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
        Dwarf_Attribute attribute;

        return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

/* Only the linkage name has the namespace and class. In C it may be an internal alias. */
static char *function_name(Dwarf_Die *die)
{
        const char *linkage = text_of(die, DW_AT_linkage_name) ?: text_of(die, DW_AT_MIPS_linkage_name);
        char *name = linkage && strlen(linkage) <= MAX_SYMBOL ? demangle(linkage) : NULL;

        return name ?: strndup(text_of(die, DW_AT_name) ?: "", MAX_SYMBOL);
}

static void set_line(struct stack_frame *frame, const char *file, uint64_t line)
{
        if (file && line > 0) {
                frame->file = file;
                frame->line = (uint32_t)line;
        }
}

static void set_line_of_call(struct stack_frame *caller, Dwarf_Die *unit, Dwarf_Die *call)
{
        Dwarf_Attribute attribute;
        Dwarf_Word file, line;
        Dwarf_Files *files;

        if (dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &file) == 0 &&
            dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &line) == 0 &&
            dwarf_getsrcfiles(unit, &files, NULL) == 0)
                set_line(caller, dwarf_filesrc(files, file, NULL, NULL), line);
}

size_t symbols_describe(struct symbols *symbols, uint64_t address, struct stack_frame ret[MAX_INLINED])
{
        Dwarf_Die unit, scope;
        uint64_t offset;
        const char *symbol = symbols_find(symbols, address, &offset);
        const struct address_index *functions = find_unit(symbols, address, &unit);
        size_t count = 1;
        int number;

        ret[0] = (struct stack_frame){ .function = symbol ? symbol_readable(symbol) : NULL };
        if (!functions)
                return count;

        const struct indexed_range *function = find_range(functions, address);
        if (function && dwarf_offdie(symbols->dwarf, function->die, &scope)) {
                ret[0].function = ret[0].function ?: function_name(&scope);
                for (unsigned depth = 0; depth < MAX_SCOPES && enter_scope(&scope, address); depth++) {
                        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
                                continue;
                        set_line_of_call(&ret[count - 1], &unit, &scope);
                        if (count == MAX_INLINED)
                                return count;
                        ret[count++] =
                                (struct stack_frame){ .function = function_name(&scope), .is_inlined = true };
                }
        }

        Dwarf_Line *line = dwarf_getsrc_die(&unit, address);
        if (line && dwarf_lineno(line, &number) == 0)
                set_line(&ret[count - 1], dwarf_linesrc(line, NULL, NULL), (unsigned)number);
        return count;
}

void symbols_clear(struct symbols *symbols)
{
        for (size_t i = 0; i < symbols->units.count; i++) {
                struct indexed_range *unit = &symbols->units.list[i];

                if (unit->is_first && unit->functions) {
                        free(unit->functions->list);
                        free(unit->functions);
                }
        }
        free(symbols->units.list);
        free(symbols->table.list);
        dwarf_end(symbols->dwarf);
        dwarf_end(symbols->common);
        *symbols = (struct symbols){ symbols->files };
}
