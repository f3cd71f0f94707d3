#include "daemon/server/watch.h"
#include "daemon/broker/region_copy.h"
#include "daemon/host/thread.h"

static bool descends_from(struct lineage *lineage, pid_t pid, pid_t ancestor)
{
        long parent = pid;

        if (lineage->pid != pid) {
                *lineage = (struct lineage){ .pid = pid, .walks = lineage->walks + 1 };
                while (lineage->count < GENERATIONS_MAX &&
                       thread_status((pid_t)parent, "PPid", &parent) == 0 && parent > 0)
                        lineage->ancestors[lineage->count++] = (pid_t)parent;
        }
        for (unsigned i = 0; i < lineage->count; i++)
                if (lineage->ancestors[i] == ancestor)
                        return true;
        return false;
}

bool watch_matches(const struct region_filter *filter, const struct caller *caller,
                   const struct region *region, struct lineage *lineage)
{
        /* An ending region's process may have gone, so all hear of it; a watcher ignores the end of a region
         * that it does not know. */
        bool ending = !region->lease && !region->ended;

        return caller_sees(caller, region->origin.uid) &&
               (!filter->pid || filter->pid == region->origin.pid) &&
               (!filter->descendants || ending || descends_from(lineage, region->origin.pid, caller->pid));
}

void watch_begin(struct connection *connection, const struct region_filter *filter)
{
        if (!connection->watching)
                LIST_INSERT_HEAD(&connection->server->watchers, connection, watcher);
        connection->watching = true;
        connection->filter = *filter;
}

void watch_tell(void *server, const struct region *region)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__Wire__Reply news = PMUD__WIRE__REPLY__INIT;
        Pmud__Wire__Region *description = NULL;
        struct connection *connection;
        struct lineage lineage = { 0 };
        uint64_t id = region->origin.id;

        news.regions = &description;
        news.n_regions = region->lease != NULL;
        news.ended_regions = &id;
        news.n_ended_regions = !region->lease;

        LIST_FOREACH(connection, &((struct server *)server)->watchers, watcher) {
                struct caller caller = connection_caller(connection);

                if (connection->hung_up || !watch_matches(&connection->filter, &caller, region, &lineage))
                        continue;

                CLEANUP(closep)
                int copy =
                        region->lease && !connection->filter.offsets ? region_copy_open(region, &caller, true)
                                                                     : -1;
                /* A watcher that would miss something is told so, by the end of its connection. */
                if (!(description = description ?: region_describe(region, &arena)) ||
                    connection_send(connection, &news, connection->filter.offsets ? &region->file->fd : &copy,
                                    news.n_regions) < 0)
                        connection_hang_up(connection);
        }
}
