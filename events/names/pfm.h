/*
 * libpfm4, which has the vendors' event names. It is opened on first use and kept for the life of the
 * process. A "model" is one of its tables: the events of one kind of core or box.
 */
#pragma once

#include "events/names/catalog.h"

#define PFM_CODES_MAX 8
#define PFM_NAME_MAX 512

/* The model that serves one PMU. */
struct binding {
        const char *model;     /* NULL if libpfm4 does not know the PMU */
        char prefix[48];       /* what a user writes before "::" to mean this PMU alone */
        uint64_t control_bits; /* of a core: libpfm4 sets them in its codes, but they are the kernel's to set
                                */
        bool has_placeholders; /* an Intel core, on which event 0 is no event */
        bool is_box;
        bool packed_filters; /* of a box: two 32-bit filter registers make up config1 */
};

struct vendor {
        char unknown_cpu[CPU_ID_MAX]; /* a core that libpfm4 has no table for, or "" */
        struct binding bindings[];    /* one for each of the catalog's PMUs */
};

struct pfm_encoding {
        uint64_t codes[PFM_CODES_MAX];
        /* "EVENT:UMASK:c=0:i=1": with aliases replaced, default unit masks added, and every modifier. */
        char full_name[PFM_NAME_MAX];
};

/* False if the library is not installed; nothing below finds anything then. */
bool pfm_open(void);
/* The first of these models, separated by '|', that the library has; or NULL. */
const char *pfm_find_model(const char *names);
/* Finds each PMU's model on first use. NULL without libpfm4. */
const struct vendor *vendor_get(struct catalog *catalog);

/*
 * Encodes a name. Returns the number of codes; 0 for a name that the model lacks; -EINVAL with `problem` for
 * a value that it refuses.
 */
int pfm_encode(const char *model, const char *name, struct pfm_encoding *ret, const char **problem);

/* Visits each EVENT:UMASK, and each EVENT that needs none. */
void pfm_list(const char *model, void (*visit)(void *context, const char *name, const char *description),
              void *context);
