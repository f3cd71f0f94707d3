/* pmuctl export: the metrics over HTTP. One thread serves scrapes and follows the daemon's news. */
#include <microhttpd.h>
#include <netdb.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>

#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/overview.h"
#include "client/pmuctl/sources/watcher.h"
#include "client/pmuctl/verbs/verbs.h"

#define DEFAULT_ADDRESS "127.0.0.1:9841"
#define MAX_CONNECTIONS 128U
#define IDLE_SECONDS 90U
/* A scrape is refused while slow readers hold this much of earlier ones. */
#define MAX_UNSENT_BYTES ((size_t)64 << 20)
/* Rows of metrics pile up until a scrape, and users can name any number of regions. */
#define MAX_REGION_METRICS 10000
/* Cgroups are read between scrapes too, so that a restart of the daemon loses at most this much time. */
#define CGROUPS_READ_NS (5 * NS_PER_S)
/* Losses may come with each connection of a server, so stderr gets their sum at most so often. */
#define SAY_LOSSES_NS NS_PER_S

struct exporter {
        struct overview overview;
        struct series_set series;
        struct MHD_Daemon *server;
        uint64_t cgroups_due_ns;
        size_t unsent_bytes;
        bool down, no_feed, no_cgroups; /* what stderr was last told */
        uint64_t quiet_until_ns;
};

/* One request, from its headers until its answer is sent. */
struct request {
        char *body;
        size_t size;
};

/* Returns whether the source is counting. When it stops, `what` and the cause go to stderr once. */
static bool sample(struct source *source, const char *what, bool *was_down)
{
        source_sample(source, NULL);
        if (!source->is_counting && !*was_down)
                say("%s: %s", what, source->error.message);
        *was_down = !source->is_counting;
        return source->is_counting;
}

static void sample_cgroups(struct exporter *exporter)
{
        sample(&exporter->overview.sources[OVERVIEW_CGROUPS], "exporting no new counts of cgroups",
               &exporter->no_cgroups);
        exporter->cgroups_due_ns = clock_ns(CLOCK_MONOTONIC) + CGROUPS_READ_NS;
}

static void write_cgroups(const struct cgroup_counts *counts, FILE *out)
{
        CLEANUP(report_clear) struct report report = { 0 };

        if (cgroup_counts_report(counts, true, &report) == 0)
                prometheus_write_cgroups(&report, out);
        prometheus_figure(out, "pmud_cgroups_up", "gauge",
                          "Whether the daemon counts cgroups for the exporter.", counts->connection != NULL);
        prometheus_figure(out, "pmud_cgroup_gaps_total", "counter",
                          "Times that some CPUs, or all, were not counted.", counts->all_gaps);
        prometheus_figure(out, "pmud_cgroup_lost_records_total", "counter",
                          "Switches that the daemon missed. Their counts are unattributed.",
                          counts->all_lost_records);
        prometheus_figure(out, "pmud_cgroups_left_out_total", "counter",
                          "Times that a matching cgroup's counts found no room in the exporter.",
                          counts->all_left_out);
}

static void write_metrics(FILE *out, struct exporter *exporter)
{
        struct overview *overview = &exporter->overview;
        struct watcher *watcher = &overview->regions.watcher;
        struct pmud_error error;
        bool down = prometheus_write_daemon(out, overview->loop.options, &error) < 0 ||
                    (!watcher->connection && watcher_list(watcher, &error) < 0);

        if (down != exporter->down)
                say("%s", down ? error.message : "pmud answers again");
        exporter->down = down;
        prometheus_figure(out, "pmud_up", "gauge", "Whether the daemon answers.", !down);
        if (!down && sample(&overview->sources[OVERVIEW_FEED], "exporting no feed", &exporter->no_feed))
                prometheus_write_feed(&overview->feed_report, feed_delta_gaps(&overview->feed.delta), out);
        if (overview->loop.options->cgroups) {
                sample_cgroups(exporter);
                write_cgroups(&overview->cgroups, out);
        }

        /* Regions are read from their pages, which need no daemon. */
        watcher_take_news(watcher, 0);
        if (source_sample(&overview->sources[OVERVIEW_REGIONS], &error) < 0)
                say("%s", error.message);
        series_add(&exporter->series, &overview->region_report, true);
        exporter->series.left_out += overview->regions.regions.metrics_left_out;
        overview->regions.regions.metrics_left_out = 0;
        series_write(&exporter->series, out);
        prometheus_write_region_metrics(&overview->region_report, out);
        report_clear(&overview->region_report);
}

static bool scrape(struct exporter *exporter, struct request *request)
{
        FILE *out = open_memstream(&request->body, &request->size);

        if (!out)
                return false;
        write_metrics(out, exporter);

        bool failed = ferror(out);
        failed |= fclose(out) != 0;
        exporter->unsent_bytes += request->size;
        return !failed;
}

/* `body` must last until the request is forgotten. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *body)
{
        struct MHD_Response *response =
                MHD_create_response_from_buffer(strlen(body), (void *)body, MHD_RESPMEM_PERSISTENT);
        enum MHD_Result result;

        if (!response)
                return MHD_NO;
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                                "text/plain; version=0.0.4; charset=utf-8");
        MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
        result = MHD_queue_response(connection, status, response);
        MHD_destroy_response(response);
        return result;
}

static enum MHD_Result serve(void *context, struct MHD_Connection *connection, const char *url,
                             const char *method, const char *version, const char *upload, size_t *upload_size,
                             void **state)
{
        struct exporter *exporter = context;
        struct request *request = *state;

        if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
                return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n");
        if (strcmp(url, "/metrics") != 0)
                return respond(connection, strcmp(url, "/") == 0 ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND,
                               "pmud's series are at /metrics\n");
        if (!request) { /* only the headers so far */
                *state = calloc(1, sizeof(*request));
                return *state ? MHD_YES : MHD_NO;
        }
        if (*upload_size > 0)
                return MHD_NO;
        if (exporter->unsent_bytes > MAX_UNSENT_BYTES || !scrape(exporter, request))
                return respond(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "short of memory; try again\n");
        return respond(connection, MHD_HTTP_OK, request->body);
}

static void forget(void *context, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode why)
{
        CLEANUP(freep) struct request *request = take_pointer(state);

        if (request) {
                ((struct exporter *)context)->unsent_bytes -= request->size;
                free(request->body);
        }
}

static void freeaddrinfop(struct addrinfo **addresses)
{
        if (*addresses)
                freeaddrinfo(*addresses);
}

static int resolve(const char *text, struct addrinfo **ret, struct pmud_error *error)
{
        const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
        const char *colon = strrchr(text, ':');
        int length = colon ? (int)(colon - text) : 0;
        bool bracketed = length > 2 && text[0] == '[' && colon[-1] == ']';
        char host[NI_MAXHOST];
        uint64_t port;
        int r;

        if (length == 0 || (!bracketed && memchr(text, ':', (size_t)length)))
                return fail_usage(error,
                                  "bad address \"%.64s\"; write it like %s, [::1]:9841 or 0.0.0.0:9841", text,
                                  DEFAULT_ADDRESS);
        r = parse_number(colon + 1, "port", 0, UINT16_MAX, &port, error);
        if (r < 0)
                return r;
        snprintf(host, sizeof(host), "%.*s", length - 2 * bracketed, text + bracketed);
        r = getaddrinfo(host, colon + 1, &hints, ret);
        if (r != 0)
                return fail_usage(error, "bad address \"%.64s\" (%s); give one of this machine's", host,
                                  gai_strerror(r));
        return 0;
}

static int listen_on(const char *text, struct pmud_error *error)
{
        CLEANUP(freeaddrinfop) struct addrinfo *address = NULL;
        char host[NI_MAXHOST] = "?", port[NI_MAXSERV] = "?";
        CLEANUP(closep) int fd = -1;
        int r = resolve(text, &address, error);

        if (r < 0 || !address)
                return r;
        fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
            bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
            getsockname(fd, address->ai_addr, &address->ai_addrlen) < 0)
                return pmud_fail(error, -errno, "system",
                                 "cannot listen on %.64s: %m; choose another with --listen", text);

        getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV);
        say(address->ai_family == AF_INET6 ? "serving http://[%s]:%s/metrics"
                                           : "serving http://%s:%s/metrics",
            host, port);
        return take_fd(&fd);
}

/* Returns when to call it again. */
static uint64_t say_losses(struct exporter *exporter)
{
        struct losses *unsaid = &exporter->series.unsaid;
        uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

        if (!losses_of_regions(unsaid))
                return NO_DEADLINE;
        if (now_ns < exporter->quiet_until_ns)
                return exporter->quiet_until_ns;
        losses_say(unsaid);
        *unsaid = (struct losses){ 0 };
        exporter->quiet_until_ns = now_ns + SAY_LOSSES_NS;
        return NO_DEADLINE;
}

static bool serve_http(struct loop *loop, bool is_readable)
{
        struct exporter *exporter = loop->context;
        MHD_UNSIGNED_LONG_LONG ms;

        if (clock_ns(CLOCK_MONOTONIC) >= exporter->cgroups_due_ns)
                sample_cgroups(exporter);
        MHD_run(exporter->server);

        loop->wake_ns = say_losses(exporter);
        loop->wake_ns = MIN(loop->wake_ns, exporter->cgroups_due_ns);
        if (MHD_get_timeout(exporter->server, &ms) == MHD_YES)
                loop->wake_ns = MIN(loop->wake_ns, clock_ns(CLOCK_MONOTONIC) + ms * NS_PER_MS);
        return true;
}

static void exporter_clear(struct exporter *exporter)
{
        if (exporter->server)
                MHD_stop_daemon(exporter->server);
        overview_clear(&exporter->overview);
        series_clear(&exporter->series);
}

static int open_sources(struct exporter *exporter, const struct options *options, struct pmud_error *error)
{
        struct overview *overview = &exporter->overview;
        struct region_report *regions = &overview->regions.regions;
        int r = overview_init(overview, options, error);

        if (r < 0)
                return r;
        if (options->cgroup_events && !options->cgroups)
                return fail_usage(error, "--cgroup-events is for the cgroups of --cgroups; add that option");

        regions->merge = regions->by_service = regions->by_spelling = regions->explain = regions->only_new =
                true;
        regions->max_metrics = MAX_REGION_METRICS;
        overview->regions.series = &exporter->series;
        overview->regions.waits_for_daemon = true;
        overview->loop.ends_at_signal = true;
        r = loop_open(&overview->loop, error);
        if (r < 0)
                return r;

        if (overview->cgroups.note[0])
                say("counting fewer events for cgroups: %s", overview->cgroups.note);
        for (size_t i = 0; i < overview->feed_metrics.list.count; i++) {
                const struct metric *metric = &overview->feed_metrics.list.metrics[i];

                if (metric->why)
                        say("%s is unavailable: %s", metric->name, metric->why->message);
        }
        exporter->down = !overview->regions.watcher.connection;
        /* A daemon that is absent at the start has a message of its own. */
        losses_merge(&exporter->series.lost, &overview->regions.watcher.set.lost, ALL_LOSSES);
        overview->regions.watcher.set.lost = (struct losses){ 0 };
        return 0;
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(exporter_clear)
        struct exporter exporter = { .cgroups_due_ns = options->cgroups ? 0 : NO_DEADLINE };
        struct loop *loop = &exporter.overview.loop;
        int r = open_sources(&exporter, options, error);
        int fd = r < 0 ? r : listen_on(options->listen ?: DEFAULT_ADDRESS, error);

        if (fd < 0)
                return fd;
        if (exporter.down)
                say("%s", exporter.overview.sources[OVERVIEW_REGIONS].error.message);
        signal(SIGPIPE, SIG_IGN);
        exporter.server = MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, serve, &exporter,
                                           MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
                                           MAX_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
                                           MHD_OPTION_NOTIFY_COMPLETED, forget, &exporter, MHD_OPTION_END);
        if (!exporter.server)
                return pmud_fail_system(error, errno ? -errno : -EIO, "start the HTTP server");

        loop->serve = serve_http;
        loop->context = &exporter;
        loop->fd = MHD_get_daemon_info(exporter.server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
        loop->wake_ns = exporter.cgroups_due_ns;
        return loop_run_to_end(loop, error);
}

const struct verb verb_export = {
        .name = "export",
        .summary = "serve Prometheus over HTTP",
        .help = "Serves what pmuctl metrics prints at /metrics, on 127.0.0.1:9841 by default, to anyone who\n"
                "can connect. Its histograms never fall, whether threads end, regions are reset or pmud\n"
                "restarts. It adds a feed: of the events of -e, or else of memory bandwidth where the\n"
                "machine counts that. pmud-export.service runs it as a user who may see all regions.\n"
                "-M adds metrics, of each region or else of each socket, for the time since the last scrape.\n"
                "--cgroups adds counts for each cgroup that matches, such as '*.service,docker-*.scope'.\n",
        .options = OPTION_CGROUPS | OPTION_CGROUP_EVENTS | OPTION_LISTEN | OPTION_EVENTS | OPTION_CPUS |
                   OPTION_METRICS,
        .run = run,
};
