/* What the daemon sends to a watcher, and when it stops. */
#include "tests/system/instance.h"

#define MANY 600 /* more than a socket holds as a packet each */

struct heard {
        unsigned regions, ends;
        bool missed, hung_up;
};

static int start_watching(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__Query query = PMUD__WIRE__QUERY__INIT;
        int socket = wire_connect();

        query.topic = PMUD__WIRE__QUERY__TOPIC__REGIONS;
        query.has_watch = query.watch = true;
        request.body_case = PMUD__WIRE__REQUEST__BODY_QUERY;
        request.query = &query;
        wire_send(socket, &request, -1);

        const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
        check(reply && !reply->error);
        return socket;
}

/* Takes all news so far, which comes before the answer to a request. */
static struct heard hear(int socket)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        const Pmud__Wire__Reply *reply;
        struct heard heard = { 0 };

        pmud_frame_send(socket, &wire_status_request()->base, NULL, 0);
        while ((reply = wire_receive(socket, &frame)) && reply->serial == 0) {
                check_equal(frame.n_fds, reply->n_region_files);
                heard.regions += reply->n_region_files;
                heard.ends += reply->n_ended_files;
                heard.missed |= reply->missed != NULL;
        }
        heard.hung_up = !reply;
        return heard;
}

/* Each is a lease's, and so has a file of its own. */
static void open_regions(void *count)
{
        for (unsigned i = 0; i < *(unsigned *)count; i++) {
                struct pmud_lease *lease = must_open("ticks", 0);

                check_equal(pmud_region_open(&(struct pmud_region *){ NULL }, lease, "rx", NULL), 0);
                pmud_lease_close(lease);
        }
}

static void news_waits_for_its_reader_and_no_answer_overtakes_it(void)
{
        start_instance();

        struct balance before = daemon_balance();
        int socket = start_watching();
        in_child(open_regions, &(unsigned){ MANY });

        struct heard heard = hear(socket);
        check(!heard.hung_up);
        check_equal(heard.regions, MANY);
        check_equal(heard.ends, MANY);

        /* A backlog goes with its connection. */
        in_child(open_regions, &(unsigned){ MANY });
        close(socket);
        check_balance(before);
        stop_instance();
}

static void a_watcher_is_told_of_a_loss(void)
{
        spawn_instance("[quota]\nmemory = 1M\n", NULL);
        await_instance();

        struct balance before = daemon_balance();
        int socket = start_watching();
        for (unsigned i = 0; i < MANY / 4; i++)
                in_child(open_regions, &(unsigned){ 4 });

        struct heard heard = hear(socket);
        check(heard.missed && !heard.hung_up);
        close(socket);
        check_balance(before);
        stop_instance();
}

/* A child that opens one region as `uid`, when told to. */
struct opener {
        uid_t uid;
        int go[2], done[2];
};

static void open_when_told(void *context)
{
        struct opener *opener = context;

        become(opener->uid);
        check_equal(read(opener->go[0], &(char){ 0 }, 1), 1);
        open_regions(&(unsigned){ 1 });
        check_equal(write(opener->done[1], "", 1), 1);
}

static pid_t start_opener(struct opener *opener, uid_t uid)
{
        opener->uid = uid;
        check_call(pipe(opener->go));
        check_call(pipe(opener->done));
        return start_child(open_when_told, opener);
}

static void let_open(const struct opener *opener)
{
        check_equal(write(opener->go[1], "", 1), 1);
        check_equal(read(opener->done[0], &(char){ 0 }, 1), 1);
}

static void watch_and_drop_root(void *context)
{
        struct opener *openers = context;
        int socket = start_watching();

        let_open(&openers[0]);
        check_equal(hear(socket).regions, 1);

        become(ALICE);
        let_open(&openers[1]);

        struct heard of_bob = hear(socket);
        check(!of_bob.hung_up);
        check_equal(of_bob.regions + of_bob.ends, 0);
        let_open(&openers[2]);
        check_equal(hear(socket).regions, 1);
}

static void a_watcher_that_drops_root_hears_only_of_its_own(void)
{
        struct opener openers[3];

        if (geteuid() != 0)
                skip("only root can play other users");
        start_instance();

        pid_t children[] = { start_opener(&openers[0], BOB), start_opener(&openers[1], BOB),
                             start_opener(&openers[2], ALICE) };
        in_child(watch_and_drop_root, openers);
        for (size_t i = 0; i < ARRAY_SIZE(children); i++)
                await_child(children[i]);
        stop_instance();
}

static void watch_and_hand_over(void *channel)
{
        wire_send(*(int *)channel, wire_status_request(), start_watching());
}

static void a_watch_ends_with_the_process_that_began_it(void)
{
        CLEANUP(pmud_frame_clear) struct frame handed = { 0 };
        int pair[2];

        start_instance();
        check_call(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
        in_child(watch_and_hand_over, &pair[0]);
        check_equal(pmud_frame_receive(pair[1], &pmud__wire__request__descriptor, FRAME_MAX, &handed), 0);
        in_child(open_regions, &(unsigned){ 1 });

        struct heard heard = hear(handed.fds[0]);
        check(heard.hung_up && heard.regions == 0);
        stop_instance();
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(news_waits_for_its_reader_and_no_answer_overtakes_it),
                SYSTEM_CASE(a_watcher_is_told_of_a_loss),
                SYSTEM_CASE(a_watcher_that_drops_root_hears_only_of_its_own),
                SYSTEM_CASE(a_watch_ends_with_the_process_that_began_it),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
