/* How far two means of repeated runs may lie apart by chance: Welch's t interval. */
#pragma once

#include <stddef.h>

/* The runs of one side. */
struct sample {
        size_t runs;
        double variance; /* of one run's value; it means nothing below two runs */
};

/* What Student's t exceeds in size with that chance, for one degree of freedom or more. */
double student_t(double chance, unsigned degrees);

/*
 * The difference that equal code exceeds, up or down, only with that chance. A side with one run is taken to
 * vary as the other does. NAN if neither was repeated.
 */
double noise_between(struct sample a, struct sample b, double chance);
