/* The formula parser, the binder and the evaluator. A name that starts with r refers to the formula itself.
 */
#include <math.h>
#include <string.h>

#include "events/metrics/metrics.h"
#include "tests/fuzz/fuzz.h"

static const double inputs[] = { 0, 1, -3.5, 1e308, 0x1p63, 1e-320, NAN, 7 };

struct trial {
        const struct formula *parsed;
        struct formula bound;
        bool as_numbers; /* the binder then does the arithmetic, in place of the evaluator */
};

/* NOLINTNEXTLINE(misc-no-recursion) */
static int bind_leaf(void *context, const struct formula_node *leaf, struct pmud_error *error)
{
        struct trial *trial = context;
        uint16_t input = (unsigned char)leaf->name[0] % ARRAY_SIZE(inputs);
        struct formula_node node = { trial->as_numbers ? FORMULA_NUMBER : FORMULA_INPUT,
                                     { input },
                                     inputs[input] };

        if (strlen(leaf->name) > FORMULA_NAME_MAX)
                abort();
        if (leaf->name[0] == 'r')
                return formula_bind(&trial->bound, trial->parsed, bind_leaf, trial, error);
        return formula_add(&trial->bound, node, error);
}

static void check_error(const struct pmud_error *error)
{
        if ((error->code != -EINVAL && error->code != -E2BIG) || !strstr(error->message, "; ") ||
            strpbrk(error->message, "\n\033"))
                abort();
}

static bool evaluate(const struct formula *parsed, bool as_numbers, double *value)
{
        struct trial trial = { parsed, .as_numbers = as_numbers };
        struct pmud_error error = { 0 };
        int node = formula_bind(&trial.bound, parsed, bind_leaf, &trial, &error);

        if (node < 0)
                check_error(&error);
        else if (isinf(*value = formula_evaluate(&trial.bound, (size_t)node, inputs)))
                abort();
        formula_clear(&trial.bound);
        return node >= 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        CLEANUP(freep) char *text = strndup((const char *)data, size);
        CLEANUP(formula_clear) struct formula parsed = { 0 };
        struct pmud_error error = { 0 };
        double early = 0, late = 0;

        if (formula_parse(&parsed, text, &error) < 0)
                check_error(&error);
        else if (evaluate(&parsed, true, &early) && evaluate(&parsed, false, &late) && early != late &&
                 !(isnan(early) && isnan(late)))
                abort();
        return 0;
}
