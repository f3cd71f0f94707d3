/* The places at which slow spans lost their time: finding a span's, and adding up a region's. */
#pragma once

#include "proto/cause.h"

/*
 * Each wait, and the late start, may have a part that is blocked, one preempted and one throttled. Then there
 * are the places of earlier pieces, and one for collections.
 */
#define MAX_SPAN_PLACES (3 * (RECORDER_WAITS + 1) + PMUD_SPAN_PLACES + 1)

/* The flag for the numbers of this program's own system calls. */
#define PLACE_OWN_WIDTH (sizeof(long) == 4 ? PMUD_PLACE_32_BIT : 0)

/* The flags in which two places with the same cause, call and object still differ. */
#define PLACE_KINDS                                                                                    \
        (PMUD_PLACE_LATE | PMUD_PLACE_FD | PMUD_PLACE_LOCK | PMUD_PLACE_IN_FAULT | PMUD_PLACE_32_BIT | \
         PMUD_PLACE_COLLECTION | PMUD_PLACE_BESIDE_LOCK)

/* Finds a span's places, the largest first, and returns their number. Each has its whole time, in ticks. */
unsigned pmud_places_find(struct pmud_place ret[MAX_SPAN_PLACES], const struct off_cpu *off,
                          double ns_per_tick);
/*
 * Lowers a span's places, the largest first, so that together they have no more than each cause's share. That
 * of collections gets the largest cause for which the span was running.
 */
void pmud_places_limit(struct pmud_place *places, unsigned n, const struct shares *shares);

/* Copies into a note those of a span's shares that captures can place: none are taken in collections. */
void pmud_note_set_shares(struct span_note *note, const struct shares *shares, uint64_t collected);

/* Two places that differ only in their wakers are the same. */
bool pmud_place_is_same(const struct pmud_place *a, const struct pmud_place *b);
/* Adds to the total of the same place, or else in place of the least of those `count`. */
void pmud_places_add(struct pmud_place_total *const *totals, unsigned count,
                     const struct pmud_place_total *more);
