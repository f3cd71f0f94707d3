/* write-seeds TARGET FOLDER: sound conversations for a target to start from, made from today's messages. */
#include <err.h>
#include <linux/perf_event.h>
#include <pmud.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "proto/page.h"
#include "tests/fuzz/script.h"

static FILE *seed;
static uint32_t serial;

static void begin(const char *name)
{
        fclosep(&seed);
        if (!(seed = fopen(name, "we")))
                err(1, "%s", name);
        serial = 0;
}

static void step(unsigned verb, const void *data, size_t size)
{
        fwrite((uint8_t[STEP_HEADER]){ verb, size & 0xff, size >> 8 }, STEP_HEADER, 1, seed);
        fwrite(data, 1, size, seed);
}

static void packet(unsigned verb, const ProtobufCMessage *message)
{
        uint8_t packed[1024];

        step(verb, packed, protobuf_c_message_pack(message, packed));
}

#define MESSAGE(Type, type, ...) \
        (&(Pmud__Wire__##Type){ PROTOBUF_C_MESSAGE_INIT(&pmud__wire__##type##__descriptor), __VA_ARGS__ })
#define REPLY(...)                                                                           \
        packet(REPLY_PACKET, &MESSAGE(Reply, reply, .serial = ++serial, .has_version = true, \
                                      .version = PROTOCOL_VERSION, __VA_ARGS__)              \
                                      ->base)

static void grant_lease(const struct pmud_page_counter *counters, unsigned count, enum reply_verb for_parts)
{
        struct {
                struct pmud_lease_page header;
                struct pmud_page_counter counters[3];
        } page = { { PROTOCOL_VERSION, .n_counters = count, .ticks_hz = NS_PER_S } };

        memcpy(page.counters, counters, count * sizeof(*counters));
        REPLY(.has_challenge = true, .challenge = { 8, (uint8_t *)"01234567" });
        step(REPLY_PAGE, &page, sizeof(page.header) + count * sizeof(*counters));
        for (unsigned i = 0; i < count; i++)
                for (unsigned part = 0; part < counters[i].parts; part++)
                        step(for_parts, "", 0);
        REPLY(.grant = MESSAGE(Grant, grant, .has_id = true, .id = 1, .has_token = true, .token = 2));
        REPLY();
        REPLY();
}

static void grant_feed(void)
{
        struct feed_page_layout layout = pmud_feed_page_layout(1, 2);
        struct pmud_feed_page header = { PROTOCOL_VERSION, .n_counters = 1, .n_domains = 2 };
        struct pmud_feed_domain domains[] = { { 0, 1 }, { 1, 1 } };
        struct pmud_feed_sample sample = { .deadline = UINT64_MAX, .deadline_ns = UINT64_MAX };
        char page[1024] = { 0 };

        memcpy(page, &header, sizeof(header));
        memcpy(page + layout.domains_at, domains, sizeof(domains));
        memcpy(page + layout.samples_at[0], &sample, sizeof(sample));
        step(REPLY_PAGE, page, layout.size);
        REPLY(.grant = MESSAGE(Grant, grant, .has_id = true, .id = 1));
        REPLY(.has_retry_ms = true, .retry_ms = 1);
        REPLY();
}

static void begin_reply(const char *name, int calls)
{
        begin(name);
        fputc(calls, seed);
}

static void write_replies(void)
{
        static const struct pmud_page_counter counters[] = {
                { .name = "ticks", .method = PMUD_METHOD_TICKS },
                { .name = "task-clock", .flags = PMUD_COUNTS_SOFTWARE, .parts = 1 },
                { .name = "cycles", .method = PMUD_METHOD_RDPMC, .parts = 2 },
        };
        static const struct pmud_page_counter rings[] = {
                { .name = "page-faults",
                  .method = PMUD_METHOD_RING,
                  .flags = PMUD_COUNTS_SOFTWARE,
                  .parts = 2 },
                { .name = "task-clock",
                  .method = PMUD_METHOD_RING,
                  .flags = PMUD_COUNTS_SOFTWARE | PMUD_COUNTS_CLOCK,
                  .parts = 1 },
                { .name = "context-switches",
                  .method = PMUD_METHOD_RING,
                  .flags = PMUD_COUNTS_SOFTWARE | PMUD_COUNTS_BY_CLOCK },
        };

        begin_reply("mixed", 0);
        grant_lease(counters, 3, REPLY_COUNTER);
        begin_reply("rings", 0);
        grant_lease(rings, 3, REPLY_COUNTER);
        begin_reply("hybrid", 0);
        grant_lease(counters + 2, 1, REPLY_COUNTER);
        begin_reply("reconnect", 2);
        step(REPLY_HANG_UP, "", 0);
        serial++;
        grant_lease(counters, 1, REPLY_COUNTER);
        begin_reply("no-counter", 0);
        grant_lease(counters + 2, 1, REPLY_PAGE);
        begin_reply("refusal", 0);
        REPLY(.error = MESSAGE(Error, error, .code = -EBUSY, .reason = "busy", .message = "no room"));
        begin_reply("feed", 1);
        grant_feed();
}

#define WRITE_REQUEST(kind, ...)                                                                    \
        packet(REQUEST_FITTED, &MESSAGE(Request, request, .serial = ++serial, .has_version = true,  \
                                        .version = PROTOCOL_VERSION,                                \
                                        .body_case = PMUD__WIRE__REQUEST__BODY_##kind, __VA_ARGS__) \
                                        ->base)
#define REF(number) MESSAGE(Ref, ref, .id = (number))

static void choose(enum request_verb verb, uint8_t choice)
{
        step(verb, &choice, 1);
}

static void ask_for(char *events, bool command)
{
        WRITE_REQUEST(OPEN, .open = MESSAGE(Open, open, .events = events, .label = "label", .has_flags = true,
                                            .has_nested = true, .has_command = true, .command = command));
        choose(REQUEST_FD, 0);
        WRITE_REQUEST(ANSWER, .answer = MESSAGE(Answer, answer));
}

static void ask_about(Pmud__Wire__Query__Topic topic)
{
        WRITE_REQUEST(QUERY,
                      .query = MESSAGE(Query, query, .topic = topic, .has_after = true, .has_id = true,
                                       .has_pid = true, .has_ended = true, .ended = true, .has_watch = true,
                                       .watch = topic == PMUD__WIRE__QUERY__TOPIC__REGIONS,
                                       .has_survey = true, .has_descendants = true));
}

static void write_requests(enum request_user user)
{
        char name[32];

        snprintf(name, sizeof(name), "lease-%d", user);
        begin(name);
        ask_about(PMUD__WIRE__QUERY__TOPIC__REGIONS);
        choose(REQUEST_AS, user);
        ask_for("cycles,task-clock", false);
        choose(REQUEST_FD, 2);
        WRITE_REQUEST(SHARE, .share = MESSAGE(Share, share, .lease = REF(1)));
        choose(REQUEST_FD, 2);
        WRITE_REQUEST(SHARE,
                      .share = MESSAGE(Share, share, .label = "scopes", .has_parent = true, .parent = 1));
        WRITE_REQUEST(RESET_REGIONS, .reset_regions = MESSAGE(ResetRegions, reset_regions, .has_pid = true));
        choose(REQUEST_AS, USER_MEMBER);
        for (int topic = PMUD__WIRE__QUERY__TOPIC__STATUS; topic <= PMUD__WIRE__QUERY__TOPIC__REGIONS;
             topic++)
                ask_about(topic);
        choose(REQUEST_AS, user);
        WRITE_REQUEST(CLOSE, .close = REF(1));

        snprintf(name, sizeof(name), "feed-%d", user);
        begin(name);
        choose(REQUEST_AS, user);
        WRITE_REQUEST(SUBSCRIBE, .subscribe = MESSAGE(Subscribe, subscribe, .events = "imc/reads/"));
        WRITE_REQUEST(SUBSCRIBE,
                      .subscribe = MESSAGE(Subscribe, subscribe, .events = "cycles,cpu-clock", .cpus = "0-1",
                                           .has_interval_ms = true, .interval_ms = 1));
        WRITE_REQUEST(REFRESH, .refresh = REF(1));
        ask_about(PMUD__WIRE__QUERY__TOPIC__COUNTERS);
        WRITE_REQUEST(REVOKE, .revoke = REF(1));
        step(REQUEST_HANG_UP, "", 0);

        snprintf(name, sizeof(name), "cgroups-%d", user);
        begin(name);
        choose(REQUEST_AS, user);
        WRITE_REQUEST(COUNT_CGROUPS,
                      .count_cgroups = MESSAGE(Subscribe, subscribe, .events = user % 2 ? "" : "r1,cs",
                                               .cpus = "0-1"));
        WRITE_REQUEST(READ_CGROUPS, .read_cgroups = MESSAGE(ReadCgroups, read_cgroups, .holding = REF(1)));
        WRITE_REQUEST(READ_CGROUPS, .read_cgroups = MESSAGE(ReadCgroups, read_cgroups, .holding = REF(1),
                                                            .has_after = true, .after = 1));
        ask_about(PMUD__WIRE__QUERY__TOPIC__HOLDINGS);
        ask_about(PMUD__WIRE__QUERY__TOPIC__COUNTERS);
        WRITE_REQUEST(REVOKE, .revoke = REF(1));

        snprintf(name, sizeof(name), "busy-%d", user);
        begin(name);
        choose(REQUEST_AS, user);
        ask_for("r1,r2", false);
        ask_for("r3", false);
        WRITE_REQUEST(SUBSCRIBE, .subscribe = MESSAGE(Subscribe, subscribe, .events = "r4"));
        WRITE_REQUEST(CHECK, .check = MESSAGE(Check, check, .events = "imc/reads/"));
        choose(REQUEST_AS, USER_ROOT);
        WRITE_REQUEST(REVOKE, .revoke = REF(1));

        struct perf_event_attr attr = {
                .type = PERF_TYPE_RAW, .config = 1, .pinned = 1, .exclude_kernel = 1
        };

        snprintf(name, sizeof(name), "forward-%d", user);
        begin(name);
        choose(REQUEST_AS, user);
        WRITE_REQUEST(FORWARD,
                      .forward = MESSAGE(Forward, forward, .attr = { sizeof(attr), (uint8_t *)&attr },
                                         .has_pid = true, .has_cpu = true, .cpu = -1, .has_flags = true,
                                         .label = "label"));
        choose(REQUEST_FD, 0);
        WRITE_REQUEST(ANSWER, .answer = MESSAGE(Answer, answer));
        ask_for("r2", false);
        ask_about(PMUD__WIRE__QUERY__TOPIC__STATUS);

        snprintf(name, sizeof(name), "others-%d", user);
        begin(name);
        choose(REQUEST_AS, user);
        ask_for("cpu/event=0x3c/k,ticks", false);
        WRITE_REQUEST(UNSCHEDULED, .unscheduled = REF(1));
        ask_for("instructions,imc/reads/", true);
        WRITE_REQUEST(ABANDON, .abandon = 5);
        WRITE_REQUEST(CHECK,
                      .check = MESSAGE(Check, check, .events = "cycles", .has_uid = true, .uid = 1001));
        WRITE_REQUEST(SET_ACCESS, .set_access = MESSAGE(SetAccess, set_access, .cpus = "1"));
        choose(REQUEST_FD, 5);
        step(REQUEST_BYTES, "", 0);
}

static void write_attrs(void)
{
        static const struct perf_event_attr attrs[] = {
                { PERF_TYPE_HARDWARE, .pinned = 1, .inherit = 1, .exclude_kernel = 1,
                  .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING },
                { PERF_TYPE_RAW, .config = 0xc0, .disabled = 1, .exclude_kernel = 1 },
                { PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK,
                  .sample_type = PERF_SAMPLE_IDENTIFIER },
        };

        for (size_t i = 0; i < ARRAY_SIZE(attrs); i++) {
                begin((char[]){ (char)('a' + i), '\0' });
                fputc(0, seed);
                fwrite(&attrs[i], sizeof(attrs[i]), 1, seed);
        }
}

int main(int argc, char **argv)
{
        if (argc != 3)
                errx(2, "usage: write-seeds TARGET FOLDER");
        if ((mkdir(argv[2], 0755) < 0 && errno != EEXIST) || chdir(argv[2]) < 0)
                err(1, "%s", argv[2]);
        if (strcmp(argv[1], "reply") == 0)
                write_replies();
        else if (strcmp(argv[1], "attr") == 0)
                write_attrs();
        else
                for (enum request_user user = 0; user < N_USERS; user++)
                        write_requests(user);
        return fclose(seed) != 0;
}
