/* The event files of tables/, compiled in so that they are there without an install. */
#pragma once

struct shipped_file {
        const char *name, *text;
};

/* The last file has no name. */
extern const struct shipped_file shipped_files[];
