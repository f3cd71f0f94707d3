/* What the two halves of loading share: file_folders.c chooses the files, and file_load.c reads them. */
#pragma once

#include "events/tables/files.h"

#define EVERY_CORE UINT64_MAX

struct loader {
        const struct catalog *catalog;
        struct event_files *files;
        json_object *standard; /* what ArchStdEvent refers to, by folded name */
        unsigned n_files;
        size_t n_cores;
        char ids[PMUD_MAX_KINDS][CPU_ID_MAX];
};

/* A file or folder, and what its events are for. */
struct place {
        const char *path;
        uint64_t cores;
        bool only_standard; /* definitions for other files, not events */
        bool mapped;        /* one of perf's tables, which a mapfile chose */
        bool kind_known;    /* a mapfile has said which kind of core its events are for */
        bool system;        /* in one of perf's sys/ folders */
};

/* file_load.c */
/* A bit for each kind of core whose model a mapfile's expression matches. */
uint64_t loader_cores_matching(const struct loader *loader, const char *expression);
/* A bit for each kind of core whose PMU has this name. */
uint64_t loader_cores_named(const struct loader *loader, const char *name);
/* NULL, after a warning, if the file cannot be read. The caller frees the text. */
char *loader_read_text(struct loader *loader, const char *path, size_t *size);
void loader_load_file(struct loader *loader, struct place place);

/* file_folders.c: the operator's files, and the vendors' tables that are installed with pmud. */
void loader_load_dropped(struct loader *loader);
void loader_load_packaged(struct loader *loader);
