#include <math.h>

#include "client/report/noise.h"

/* More would narrow the interval by about 1%. */
#define MAX_DEGREES 200
#define HALVINGS 50

/* The chance that |t| is below sqrt(degrees) * tan(angle), which is a finite series for whole degrees. */
static double chance_within(double angle, unsigned degrees)
{
        double cosine = cos(angle), term = degrees % 2 ? cosine : 1, sum = 0;

        for (unsigned power = degrees % 2; power + 2 <= degrees; power += 2) {
                sum += term;
                term *= cosine * cosine * (power + 1) / (power + 2);
        }
        return degrees % 2 ? (angle + sin(angle) * sum) / M_PI_2 : sin(angle) * sum;
}

double student_t(double chance, unsigned degrees)
{
        double low = 0, high = M_PI_2;

        for (unsigned i = 0; i < HALVINGS; i++) {
                double middle = (low + high) / 2;

                if (chance_within(middle, degrees) < 1 - chance)
                        low = middle;
                else
                        high = middle;
        }
        return sqrt(degrees) * tan(high);
}

double noise_between(struct sample a, struct sample b, double chance)
{
        if (a.runs < 2 && b.runs < 2)
                return NAN;

        double of_a = a.runs < 2 ? b.variance : a.variance / (double)a.runs;
        double of_b = b.runs < 2 ? a.variance : b.variance / (double)b.runs;
        double both = of_a + of_b, degrees = (double)(a.runs < 2 ? b.runs : a.runs) - 1;

        if (!(both > 0))
                return both;
        if (a.runs >= 2 && b.runs >= 2)
                degrees = 1 / (pow(of_a / both, 2) / (double)(a.runs - 1) +
                               pow(of_b / both, 2) / (double)(b.runs - 1));
        /* Rounding down widens the interval, but 17.999999999 is 18. */
        return student_t(chance, (unsigned)fmin(fmax(degrees + 1e-6, 1), MAX_DEGREES)) * sqrt(both);
}
