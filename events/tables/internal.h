/* Loading event files: folders.c chooses them, load.c parses them, and entry.c converts each JSON object. */
#pragma once

#include <json.h>

#include "base/array.h"
#include "events/tables/tables.h"

#define EVERY_CORE UINT64_MAX
#define MEMBERS_MAX 64
#define PROBLEM_SIZE 200

struct loader {
        struct event_files *files;
        json_object *standard; /* what ArchStdEvent refers to, by folded name */
        unsigned n_files;
        size_t n_cores; /* the number of `ids` */
        char ids[PMUD_MAX_KINDS][CPU_ID_MAX];
};

/* A file or folder, and what its events are for. */
struct origin {
        const char *path;
        uint64_t cores;     /* a bit for each kind of core */
        bool only_standard; /* it has definitions for other files to refer to, not events */
        bool from_perf;     /* one of perf's tables, which a mapfile chose */
        bool kind_known;    /* a mapfile has said which kind of core its events are for */
        bool system;        /* in one of perf's sys/ folders */
};

/* The members of one JSON object, as borrowed strings. Of two members with one key, the earlier wins. */
struct members {
        struct member {
                const char *key, *text;
                bool read;
        } items[MEMBERS_MAX];
        size_t count;
        uint64_t key_bits; /* a Bloom filter of the keys, since most that are asked for are absent */
        bool overflow;
};

/* This folder's JSON files, which embed.sh compiles in. The last has no name. */
extern const struct shipped_file {
        const char *name, *text;
} shipped_files[];

/* entry.c */
void members_add(struct members *members, struct member member);
/* A member's text, or NULL if it is absent or blank. Marks it as read. */
const char *members_text(struct members *members, const char *key);
/* Adds the event, recipe or metric that an object defines. `problem` gets what is wrong with it, or "". */
void loader_add_object(struct loader *loader, const struct origin *origin, struct members *members,
                       char problem[PROBLEM_SIZE]);

/* load.c */
/* A bit for each kind of core whose model a mapfile's expression matches. */
uint64_t loader_cores_matching(const struct loader *loader, const char *expression);
/* A bit for each kind of core that has this role in Intel's mapfile. */
uint64_t loader_cores_of_role(const struct loader *loader, const char *role);
/* NULL, after a warning, if the file cannot be read. The caller frees the text. */
char *loader_read_text(struct loader *loader, const char *path, size_t *size);
void loader_load_text(struct loader *loader, struct origin origin, const char *text, size_t size);
void loader_load_file(struct loader *loader, struct origin origin);
