#include "daemon/server/backlog.h"
#include "daemon/regions/region.h"
#include "proto/summary.h"

void backlog_init(struct backlog *backlog, struct backlog_size *user_total, struct backlog_size *total)
{
        *backlog = (struct backlog){ .user_total = user_total, .total = total };
        TAILQ_INIT(&backlog->queue);
}

/* `sign` is 1 for news that comes, and -1 for news that goes. */
static void account(struct backlog *backlog, const struct news *news, int64_t sign)
{
        struct backlog_size *sizes[] = { &backlog->size, backlog->user_total, backlog->total };
        size_t bytes = news->region ? page_round(news->region->file->page_size) : 0;

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                sizes[i]->news += sign;
                sizes[i]->bytes += sign * (int64_t)bytes;
                sizes[i]->fds += sign * news->own_fd;
        }
}

static void remove_news(struct backlog *backlog, struct news *news)
{
        account(backlog, news, -1);
        TAILQ_REMOVE(&backlog->queue, news, link);
        region_unref(news->region);
        free(news);
}

static void miss(struct missed *missed, uint64_t id, bool is_new)
{
        missed->any = true;
        if (!is_new)
                return;
        if (missed->regions++ == 0 || id < missed->first_id)
                missed->first_id = id;
        if (id > missed->last_id)
                missed->last_id = id;
}

void backlog_add(struct backlog *backlog, struct region *region, bool is_new)
{
        const struct news *last = TAILQ_LAST(&backlog->queue, news_queue);
        struct news *news = backlog->missed.any ? NULL : malloc(sizeof(*news));

        if (!news) {
                miss(&backlog->missed, region->origin.id, is_new);
                return;
        }
        *news = (struct news){ .id = region->origin.id, .uid = region->origin.uid, .is_new = is_new };
        if (region_is_live(region)) {
                news->region = region_ref(region);
                news->own_fd = !last || !last->region || region_fd(last->region) != region_fd(region);
        }
        TAILQ_INSERT_TAIL(&backlog->queue, news, link);
        account(backlog, news, 1);
}

void backlog_remove_oldest(struct backlog *backlog)
{
        remove_news(backlog, TAILQ_FIRST(&backlog->queue));
}

void backlog_drop_newest(struct backlog *backlog)
{
        struct news *news = TAILQ_LAST(&backlog->queue, news_queue);

        miss(&backlog->missed, news->id, news->is_new);
        remove_news(backlog, news);
}

void backlog_clear(struct backlog *backlog)
{
        for (struct news *news = TAILQ_FIRST(&backlog->queue), *next; news; news = next) {
                next = TAILQ_NEXT(news, link);
                remove_news(backlog, news);
        }
}
