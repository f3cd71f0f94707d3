/* Binds and evaluates formulas. */
#include <math.h>

#include "base/array.h"
#include "events/metrics/metrics.h"

static unsigned count_operands(enum formula_kind kind)
{
        return (kind >= FORMULA_NEGATE) + (kind >= FORMULA_OR) + (kind >= FORMULA_IF);
}

static double apply_binary(enum formula_kind kind, double a, double b)
{
        switch (kind) {
        case FORMULA_OR:
                return a != 0 || b != 0;
        case FORMULA_XOR:
                return (a != 0) != (b != 0);
        case FORMULA_AND:
                return a != 0 && b != 0;
        case FORMULA_LESS:
                return a < b;
        case FORMULA_GREATER:
                return a > b;
        case FORMULA_ADD:
                return a + b;
        case FORMULA_SUBTRACT:
                return a - b;
        case FORMULA_MULTIPLY:
                return a * b;
        case FORMULA_DIVIDE:
                return b != 0 ? a / b : NAN;
        case FORMULA_REMAINDER:
                /* perf takes the remainder of whole numbers. */
                return fabs(a) < 0x1p63 && fabs(b) < 0x1p63 && fabs(b) >= 1
                               ? (double)((int64_t)a % (int64_t)b)
                               : NAN;
        case FORMULA_MIN:
                return a < b ? a : b;
        case FORMULA_MAX:
                return a > b ? a : b;
        default:
                return NAN;
        }
}

static double apply(enum formula_kind kind, const double operands[3])
{
        if (isnan(operands[0]))
                return NAN;
        if (kind == FORMULA_IF)
                return operands[operands[0] != 0 ? 1 : 2];
        if (kind == FORMULA_NEGATE || kind == FORMULA_NOT)
                return kind == FORMULA_NOT ? operands[0] == 0 : -operands[0];

        double result = isnan(operands[1]) ? NAN : apply_binary(kind, operands[0], operands[1]);
        return isfinite(result) ? result : NAN;
}

double formula_evaluate(const struct formula *bound, size_t node, const double *inputs)
{
        double values[FORMULA_NODES_MAX];

        for (size_t i = 0; i <= node; i++) {
                const struct formula_node *at = &bound->nodes[i];
                double operands[3] = { NAN, NAN, NAN }, value;

                for (unsigned j = 0; j < count_operands(at->kind); j++)
                        operands[j] = at->operands[j] < i ? values[at->operands[j]] : NAN;
                if (at->kind == FORMULA_NUMBER)
                        value = at->number;
                else
                        value = at->kind == FORMULA_INPUT ? inputs[at->operands[0]]
                                                          : apply(at->kind, operands);
                values[i] = isfinite(value) ? value : NAN;
        }
        /* The sum turns -0 into 0. */
        return values[node] + 0.0;
}

int formula_add(struct formula *formula, struct formula_node node, struct pmud_error *error)
{
        if (formula->n_nodes == FORMULA_NODES_MAX)
                return pmud_fail(
                        error, -E2BIG, "too-long",
                        "the formula has more than %d terms, with those that it refers to; shorten it",
                        FORMULA_NODES_MAX);
        if (!APPEND(formula->nodes, formula->n_nodes))
                return pmud_fail_memory(error);
        if (node.kind == FORMULA_NUMBER && !isfinite(node.number))
                node.number = NAN;
        formula->nodes[formula->n_nodes - 1] = node;
        return (int)formula->n_nodes - 1;
}

struct binding {
        struct formula *bound;
        const struct formula *parsed;
        formula_leaf_binder *bind_leaf;
        void *context;
        struct pmud_error *error;
};

static int bind_node(const struct binding *binding, size_t index);

/* An operator on numbers becomes a number, so that an `if` above it can choose. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int bind_operator(const struct binding *binding, struct formula_node node)
{
        double numbers[3] = { NAN, NAN, NAN };
        bool known = true;

        for (unsigned i = 0; i < count_operands(node.kind); i++) {
                int operand = bind_node(binding, node.operands[i]);

                if (operand < 0)
                        return operand;
                known &= binding->bound->nodes[operand].kind == FORMULA_NUMBER;
                numbers[i] = binding->bound->nodes[operand].number;
                if (node.kind == FORMULA_IF && known)
                        return isnan(numbers[0]) ? operand
                                                 : bind_node(binding, node.operands[numbers[0] != 0 ? 1 : 2]);
                node.operands[i] = (uint16_t)operand;
        }
        if (known)
                node = (struct formula_node){ FORMULA_NUMBER, .number = apply(node.kind, numbers) };
        return formula_add(binding->bound, node, binding->error);
}

static int bind_node(const struct binding *binding, size_t index) /* NOLINT(misc-no-recursion) */
{
        const struct formula_node *node = &binding->parsed->nodes[index];
        int r;

        if (binding->bound->chain == FORMULA_CHAIN_MAX)
                return pmud_fail(binding->error, -E2BIG, "too-long",
                                 "the formula chains more than %d operators and references; shorten it",
                                 FORMULA_CHAIN_MAX);
        binding->bound->chain++;
        if (node->name)
                r = binding->bind_leaf(binding->context, node, binding->error);
        else if (node->kind == FORMULA_NUMBER)
                r = formula_add(binding->bound, *node, binding->error);
        else
                r = bind_operator(binding, *node);
        binding->bound->chain--;
        return r;
}

int formula_bind(struct formula *bound, const struct formula *parsed, formula_leaf_binder *bind_leaf,
                 void *context, struct pmud_error *error)
{
        return bind_node(&(struct binding){ bound, parsed, bind_leaf, context, error }, parsed->n_nodes - 1);
}

void formula_clear(struct formula *formula)
{
        for (size_t i = 0; i < formula->n_nodes; i++)
                free(formula->nodes[i].name);
        free(formula->nodes);
        *formula = (struct formula){ 0 };
}
