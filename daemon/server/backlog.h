/*
 * The news that one watcher has yet to be sent, oldest first. News of a region holds a reference to it, so
 * its page reaches the watcher even if its process has ended meanwhile.
 *
 * Once a backlog has "missed" something it takes nothing more until the watcher has been told. So the new
 * regions that it missed are a range of ids, and the watcher can work out how many a listing has made up for.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

struct region;

/* What backlogs make the daemon keep. */
struct backlog_size {
        uint64_t news, bytes, fds;
};

struct news {
        TAILQ_ENTRY(news) link;
        struct region *region; /* NULL if the news is of its end */
        uint64_t id;
        uid_t uid;
        bool is_new;
        bool own_fd; /* the news before it does not hold the same fd */
};

struct missed {
        bool any;
        uint64_t regions, first_id, last_id; /* of new regions */
};

struct backlog {
        TAILQ_HEAD(news_queue, news) queue;
        struct missed missed;
        struct backlog_size size, *user_total, *total;
};

/* The backlog keeps its share of the two totals up to date. */
void backlog_init(struct backlog *backlog, struct backlog_size *user_total, struct backlog_size *total);
void backlog_clear(struct backlog *backlog);

/* Adds the region, or its end if it has no lease. What cannot be added is missed. */
void backlog_add(struct backlog *backlog, struct region *region, bool is_new);
/* For news that has been sent. Both need a backlog that is not empty. */
void backlog_remove_oldest(struct backlog *backlog);
/* For news that there is no room for. It is missed. */
void backlog_drop_newest(struct backlog *backlog);
