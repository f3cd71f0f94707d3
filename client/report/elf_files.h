/*
 * Opens a program or library that a process has mapped, and the separate files with its debug information.
 * They are found on this machine only, and opened with the viewer's own rights.
 */
#pragma once

#include <gelf.h>
#include <stdbool.h>
#include <sys/stat.h>

#define VDSO_PATH "[vdso]"

/* A line of /proc/PID/maps. */
struct mapped_range {
        uint32_t pid; /* or the id of any thread of the process */
        uint64_t start, end, offset, device, inode;
        bool is_code;
        const char *path; /* without " (deleted)" */
};

/* The other fields are valid if `elf` is not NULL. */
struct elf_file {
        Elf *elf;
        int fd;
        struct stat status; /* when it was opened */
};

struct elf_files {
        struct elf_file mapped;
        struct elf_file debug;  /* what was stripped from it */
        struct elf_file common; /* what dwz(1) has moved out of several files' debug information */
        bool lacks_common;      /* such a file is needed, and was not found */
};

/* Opens what can be found, and reads only headers. `files` must be zeroed. */
void elf_files_open(struct elf_files *files, const struct mapped_range *range);
/* Whether one has been written to since, so that nothing more may be read from them. */
bool elf_files_have_changed(const struct elf_files *files);
void elf_files_close(struct elf_files *files);

/* The file with the DWARF sections, if any has them. */
static inline Elf *elf_files_dwarf(const struct elf_files *files)
{
        return files->debug.elf ?: files->mapped.elf;
}

/* The section of that name, or NULL. */
Elf_Scn *elf_section(Elf *elf, const char *name, GElf_Shdr *ret);
