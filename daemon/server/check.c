#include <grp.h>
#include <pwd.h>

#include "daemon/cpuwide/subscribe.h"
#include "daemon/kernel/process.h"
#include "daemon/server/check.h"

#define GROUPS_MAX 1024

static void identity_clear(struct identity *who)
{
        free(who->groups);
}

/* The credentials that the user would have after logging in anew. */
static int identity_of_user(uid_t uid, struct identity *who)
{
        const struct passwd *user = getpwuid(uid);
        int count = GROUPS_MAX;

        identity_clear(who);
        *who = (struct identity){ .credentials = { .uid = uid, .gid = user ? user->pw_gid : (gid_t)-1 } };
        if (!user)
                return 0;
        if (!(who->groups = calloc(GROUPS_MAX, sizeof(gid_t))))
                return -ENOMEM;
        getgrouplist(user->pw_name, user->pw_gid, who->groups, &count);
        who->n_groups = count < GROUPS_MAX ? count : GROUPS_MAX;
        return 0;
}

static int find_subject(struct exchange *exchange, const Pmud__Wire__Check *check, struct caller *subject)
{
        CLEANUP(identity_clear) struct identity who = { 0 };
        const struct caller *caller = &exchange->caller;
        struct pmud_error *error = &exchange->error;
        bool other_user = check->has_uid && check->uid != caller->uid;

        *subject = *caller;
        if (check->pid && (check->pid > INT32_MAX || thread_identity((pid_t)check->pid, &who) < 0))
                return pmud_fail(error, -ESRCH, "no-thread",
                                 "pmud sees no process or thread %u; give its number as the host sees it",
                                 check->pid);
        if ((other_user || (check->pid && who.credentials.uid != caller->uid)) &&
            policy_require(caller->rights, RIGHT_ADMINISTER, NULL, error) < 0)
                return -EACCES;
        if (other_user && identity_of_user(check->uid, &who) < 0)
                return pmud_fail_memory(error);

        if (other_user || check->pid)
                *subject = (struct caller){ who.credentials.uid, who.credentials.pid,
                                            policy_rights(&exchange->broker->policy, &who) };
        return 0;
}

static bool needs_feed(struct broker *broker, const char *events)
{
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        bool uncore = false;

        broker_refresh(broker);
        catalog_parse(broker->hardware.catalog, events, &list, NULL);
        for (size_t i = 0; i < list.n_events; i++)
                uncore |= list.events[i].kind == EVENT_UNCORE;
        return uncore;
}

int check_serve(struct exchange *exchange, const Pmud__Wire__Check *check)
{
        struct caller subject;
        int r = find_subject(exchange, check, &subject);

        if (r < 0)
                return r;
        hardware_recheck_access(&exchange->broker->hardware);
        if (!needs_feed(exchange->broker, check->events))
                return pending_dry_run(&thread_steps, exchange->broker, &subject, (pid_t)check->pid,
                                       check->events, &exchange->reply, &exchange->arena, &exchange->error);

        Pmud__Wire__Subscribe request = PMUD__WIRE__SUBSCRIBE__INIT;
        request.events = check->events;
        exchange->reply.method = "feed";
        return subscribe(NULL, NULL, &exchange->server->feeds, &subject, &request, &exchange->error);
}
