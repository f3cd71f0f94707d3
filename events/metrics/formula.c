/*
 * Parses, binds and evaluates formulas. The parser works by recursive descent. From the lowest precedence to
 * the highest:
 *
 *   A if C else B      |      ^      &      < >      + -      * / %      -A  !A
 *
 * A name is made of letters, digits and _.:@? and of any character after a backslash. Where both a number and
 * a name could start, the longer wins: 1e3 is a number, and 4k_alias a name.
 */
#include <math.h>

#include "base/array.h"
#include "base/machine/words.h"
#include "base/text.h"
#include "events/metrics/metrics.h"

#define WORD_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define NAME_CHARACTERS WORD_CHARACTERS ".:@?="

static const struct {
        char sign;
        int level;
        enum formula_kind kind;
} operators[] = {
        { '|', 0, FORMULA_OR },        { '^', 1, FORMULA_XOR },      { '&', 2, FORMULA_AND },
        { '<', 3, FORMULA_LESS },      { '>', 3, FORMULA_GREATER },  { '+', 4, FORMULA_ADD },
        { '-', 4, FORMULA_SUBTRACT },  { '*', 5, FORMULA_MULTIPLY }, { '/', 5, FORMULA_DIVIDE },
        { '%', 5, FORMULA_REMAINDER },
};

/* The first three take two values, and the others one name. */
static const struct {
        const char *name;
        enum formula_kind kind;
} functions[] = {
        { "min", FORMULA_MIN },
        { "max", FORMULA_MAX },
        { "d_ratio", FORMULA_DIVIDE },
        { "has_event", FORMULA_HAS_EVENT },
        { "source_count", FORMULA_SOURCE_COUNT },
        { "aggr_nr", FORMULA_COUNTERS_SUMMED },
        { "strcmp_cpuid_str", FORMULA_IS_CPU },
        { "scaled", FORMULA_SCALED },
};

struct parser {
        struct formula *formula;
        const char *text, *at; /* `at` is always past any blanks */
        unsigned nesting;
        struct pmud_error *error;
};

static int fail_here(const struct parser *parser, const char *problem)
{
        char excerpt[25], printable[100];

        if (!*parser->at)
                return pmud_fail(parser->error, -EINVAL, "bad-formula",
                                 "%s at the end of the formula; correct it", problem);
        snprintf(excerpt, sizeof(excerpt), "%s", parser->at);
        return pmud_fail(parser->error, -EINVAL, "bad-formula",
                         "%s at column %td of the formula (\"%s\"); correct it", problem,
                         parser->at - parser->text + 1,
                         pmud_text_escape(excerpt, printable, sizeof(printable)));
}

static void advance(struct parser *parser, size_t length)
{
        parser->at += length;
        parser->at += strspn(parser->at, BLANKS);
}

static bool take_sign(struct parser *parser, char sign)
{
        if (*parser->at != sign)
                return false;
        advance(parser, 1);
        return true;
}

static size_t name_length(const char *text)
{
        size_t length = 0;

        for (;; length += 2) {
                length += strspn(text + length, NAME_CHARACTERS);
                if (text[length] != '\\' || text[length + 1] <= ' ' || text[length + 1] > '~')
                        return length;
        }
}

static size_t number_length(const char *text)
{
        size_t whole = strspn(text, DIGITS),
               fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
        size_t length = whole + (text[whole] == '.') + fraction;

        if (whole + fraction == 0)
                return 0;
        if (text[length] != 'e' && text[length] != 'E')
                return length;

        size_t exponent = length + 1 + (text[length + 1] == '-' || text[length + 1] == '+');
        size_t digits = strspn(text + exponent, DIGITS);
        return digits ? exponent + digits : length;
}

static bool is_at_word(const struct parser *parser, const char *word)
{
        return name_length(parser->at) == strlen(word) && strncmp(parser->at, word, strlen(word)) == 0;
}

static bool take_word(struct parser *parser, const char *word)
{
        if (!is_at_word(parser, word))
                return false;
        advance(parser, strlen(word));
        return true;
}

static int add_operator(const struct parser *parser, enum formula_kind kind, int a, int b, int c)
{
        struct formula_node node = { kind, { (uint16_t)a, (uint16_t)b, (uint16_t)c } };

        return formula_add(parser->formula, node, parser->error);
}

static int parse_number(struct parser *parser, size_t length)
{
        double number;

        if (word_to_double(parser->at, &number, NULL) < 0)
                return pmud_fail_memory(parser->error);
        if (!isfinite(number))
                return fail_here(parser, "a number is too big");
        advance(parser, length);
        return formula_add(parser->formula, (struct formula_node){ FORMULA_NUMBER, .number = number },
                           parser->error);
}

static int parse_leaf(struct parser *parser, enum formula_kind kind, size_t length)
{
        char name[FORMULA_NAME_MAX + 1];
        size_t used = 0;

        if (length == 0)
                return fail_here(parser, kind == FORMULA_NAME ? "a value is missing" : "a name is missing");
        for (const char *at = parser->at; at < parser->at + length; at++) {
                if (used == FORMULA_NAME_MAX)
                        return pmud_fail(parser->error, -E2BIG, "too-long",
                                         "a name in the formula has more than %d bytes; shorten it",
                                         FORMULA_NAME_MAX);
                if (*at == '@')
                        name[used++] = '/';
                else
                        name[used++] = *(at += *at == '\\');
        }
        advance(parser, length);

        int node = formula_add(parser->formula, (struct formula_node){ kind }, parser->error);
        if (node >= 0 && !(parser->formula->nodes[node].name = strndup(name, used)))
                return pmud_fail_memory(parser->error);
        return node;
}

/* NOLINTBEGIN(misc-no-recursion) */
static int parse_choice(struct parser *parser);
static int parse_operand(struct parser *parser);

static int parse_nested(struct parser *parser, int (*parse)(struct parser *parser))
{
        if (parser->nesting == FORMULA_NESTING_MAX)
                return pmud_fail(parser->error, -E2BIG, "too-long",
                                 "the formula is nested more than %d deep; flatten it", FORMULA_NESTING_MAX);
        parser->nesting++;

        int node = parse(parser);
        parser->nesting--;
        return node;
}

static int close_bracket(struct parser *parser, int node)
{
        return node < 0 || take_sign(parser, ')') ? node : fail_here(parser, "a \")\" is missing");
}

static int parse_call(struct parser *parser, enum formula_kind kind)
{
        if (!take_sign(parser, '('))
                return fail_here(parser, "a function's \"(\" is missing");
        if (kind < FORMULA_NEGATE)
                return close_bracket(parser, parse_leaf(parser, kind, name_length(parser->at)));

        int first = parse_nested(parser, parse_choice);
        if (first < 0)
                return first;
        if (!take_sign(parser, ','))
                return fail_here(parser, "a function's second value is missing");

        int second = close_bracket(parser, parse_nested(parser, parse_choice));
        return second < 0 ? second : add_operator(parser, kind, first, second, 0);
}

static int parse_operand(struct parser *parser)
{
        bool negated = take_sign(parser, '-');

        if (negated || take_sign(parser, '!')) {
                int operand = parse_nested(parser, parse_operand);

                return operand < 0
                               ? operand
                               : add_operator(parser, negated ? FORMULA_NEGATE : FORMULA_NOT, operand, 0, 0);
        }
        if (take_sign(parser, '('))
                return close_bracket(parser, parse_nested(parser, parse_choice));
        if (take_sign(parser, '#'))
                return parse_leaf(parser, FORMULA_CONSTANT, strspn(parser->at, WORD_CHARACTERS));
        for (size_t i = 0; i < ARRAY_SIZE(functions); i++)
                if (take_word(parser, functions[i].name))
                        return parse_call(parser, functions[i].kind);
        if (is_at_word(parser, "if") || is_at_word(parser, "else"))
                return fail_here(parser, "a value is missing");

        size_t number = number_length(parser->at), name = name_length(parser->at);
        return number > 0 && number >= name ? parse_number(parser, number)
                                            : parse_leaf(parser, FORMULA_NAME, name);
}

/* Operands with those operators between them that bind at least as tightly as `level`. */
static int parse_operators(struct parser *parser, int level)
{
        int left = parse_operand(parser);

        while (left >= 0) {
                size_t i = 0;

                while (i < ARRAY_SIZE(operators) &&
                       (operators[i].level < level || !take_sign(parser, operators[i].sign)))
                        i++;
                if (i == ARRAY_SIZE(operators))
                        break;

                int right = parse_operators(parser, operators[i].level + 1);
                left = right < 0 ? right : add_operator(parser, operators[i].kind, left, right, 0);
        }
        return left;
}

static int parse_choice(struct parser *parser)
{
        int chosen = parse_operators(parser, 0);

        if (chosen < 0 || !take_word(parser, "if"))
                return chosen;

        int condition = parse_operators(parser, 0);
        if (condition < 0)
                return condition;
        if (!take_word(parser, "else"))
                return fail_here(parser, "an \"else\" is missing");

        int otherwise = parse_nested(parser, parse_choice);
        return otherwise < 0 ? otherwise : add_operator(parser, FORMULA_IF, condition, chosen, otherwise);
}
/* NOLINTEND(misc-no-recursion) */

int formula_parse(struct formula *formula, const char *text, struct pmud_error *error)
{
        struct parser parser = { formula, text, text, .error = error };

        if (strnlen(text, FORMULA_TEXT_MAX + 1) > FORMULA_TEXT_MAX)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "the formula is longer than %d bytes; split it into several metrics",
                                 FORMULA_TEXT_MAX);
        advance(&parser, 0);

        int r = parse_choice(&parser);
        if (r >= 0 && *parser.at)
                return fail_here(&parser, "unexpected text");
        return r < 0 ? r : 0;
}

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

/* Folds an operator on constants into a number, so that an enclosing `if` can drop its other branch. */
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
