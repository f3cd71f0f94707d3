/* The steps from a program's own perf_event_open to a forwarded counter. */
#pragma once

#include "daemon/policy/plan.h"
#include "daemon/threads/forwarded.h"
#include "daemon/threads/pending.h"

/* As pending_make(). `request` may hold the group's fd. `plan` names the event, after a refusal too. */
int forward_make(struct pending **ret, struct forward_plan *plan, struct broker *broker,
                 const struct caller *caller, const Pmud__Wire__Forward *forward, struct frame *request,
                 struct pmud_error *error);
