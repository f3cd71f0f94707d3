/* libpfm4, opened on first use and kept for the life of the process. It is asked only for register values. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PFM_CODES_MAX 8
#define PFM_NAME_MAX 512

struct pfm_encoding {
        uint64_t codes[PFM_CODES_MAX];
        /* "EVENT:UMASK:c=0:i=1": with aliases replaced, default unit masks added, and every modifier. */
        char full_name[PFM_NAME_MAX];
};

/* False if the library is not installed; nothing below finds anything then. */
bool pfm_open(void);

/*
 * Models are the library's own strings. This function takes names separated by '|', and gives the first
 * there is.
 */
const char *pfm_find_model(const char *names);
/* The model of the core that we run on, or NULL. */
const char *pfm_detected_model(void);

/*
 * Encodes a name. Returns the number of codes; 0 for a name that the model lacks; -EINVAL with `problem` for
 * a value that it refuses.
 */
int pfm_encode(const char *model, const char *name, struct pfm_encoding *ret, const char **problem);

/* Visits each EVENT:UMASK, and each EVENT that needs none. */
void pfm_list(const char *model, void (*visit)(void *context, const char *name, const char *description),
              void *context);
