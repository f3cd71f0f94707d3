/* Who was turned away lately, and how often for which reason. */
#pragma once

#include "daemon/store/broker.h"

#define REFUSALS_KEPT 256
#define REASONS_MAX 64

struct refusal {
        uint64_t number, time_ns;
        uid_t uid;
        pid_t pid;
        char *events, *message;
        char reason[32];
};

struct refusals {
        struct refusal latest[REFUSALS_KEPT]; /* oldest first */
        size_t count;
        uint64_t total;
        struct {
                char reason[32];
                uint64_t count;
        } reasons[REASONS_MAX];
        size_t n_reasons;
};

/* Keeps the refusal, and logs it. */
void refusals_add(struct refusals *refusals, const struct caller *caller, const char *kind, const char *label,
                  const char *events, const struct pmud_error *error);
void refusals_clear(struct refusals *refusals);
