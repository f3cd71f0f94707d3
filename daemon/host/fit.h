/*
 * Asks the kernel which events fit on a PMU together. When an event joins a group, the x86, Arm and POWER
 * drivers schedule the group on an imaginary empty PMU, and refuse the event if that fails. The group here is
 * never enabled, so asking needs no particular CPU, disturbs no counter, and is not misled by other programs.
 */
#pragma once

#include "base/counter.h"

/* As capacity_fit(). Answers are remembered, since most programs ask for the same few lists. */
int fit_ask_kernel(const struct encoding *events, unsigned count);
/* For when the machine has changed. */
void fit_forget(void);
