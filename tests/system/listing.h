/* Region files on the wire: sharing one that a case has made, and adding up what a listing or news shows. */
#pragma once

#include "proto/region_file.h"
#include "tests/system/instance.h"

struct listed {
        uint64_t files, live_files, sums, ends; /* `files` has the sums too */
        uint64_t spans, unplaced;
        uint64_t refused, refusal_rows; /* the first counts processes */
        uint64_t summed;                /* processes */
        uint64_t next;                  /* of the last page, or 0 */
        pid_t pid;                      /* these are of the last row */
        uid_t uid;
        bool missed;
        struct pmud_error refusal;
};

/* Adds the answer to a query of regions with `ended`, and the news that comes before it. */
void list_page(struct listed *listed, int socket, Pmud__Wire__Query query);
/* A whole listing, of that process or (0) of all. */
struct listed list_regions(pid_t pid);
/* Returns a socket that gets news. */
int watch_regions(bool descendants);
/* Adds all news so far. */
void take_news(struct listed *listed, int socket);

/* Returns the fd of an empty region file. */
int make_region_file(struct region_file_header **header);
/* Returns the refusal's code, or 0. `lease` is NULL for scopes. */
int share_by_wire(Pmud__Wire__Ref *lease, int fd);

/* Runs `count` spans of the scope "work". */
void run_spans(unsigned count);
