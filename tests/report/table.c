/* How tables are laid out as text. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "client/pmuctl/output/output.h"
#include "tests/harness/harness.h"

/* All lines of the table at that width, each followed by a bar. */
static const char *fit(struct table *table, unsigned width)
{
        static char text[1024];
        char line[TABLE_LINE_SIZE], *end = text;

        table_fit(table, width);
        for (size_t i = 0; i < table_lines(table); i++)
                end = stpcpy(stpcpy(end, table_line(table, i, line)), "|");
        return text;
}

static void names_are_cut_before_columns_are_dropped(void)
{
        static const struct column columns[] = { NAME_COLUMN("NAME", 0), NUMBER_COLUMN("A", 2),
                                                 NUMBER_COLUMN("B", 0), NUMBER_COLUMN("EMPTY", 0) };
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_FITTED, columns);

        table_text(table, "abcdefghijklmnop");
        table_uint(table, 1234);
        table_uint(table, 56);
        table_unless_0(table, 0);
        check_text(fit(table, 80), "NAME                 A   B|abcdefghijklmnop  1234  56|");
        check_text(fit(table, 22), "NAME             A   B|abcdefghijk~  1234  56|");
        check_text(fit(table, 12), "NAME       B|abcdefg~  56|");
}

static void without_a_locale_each_byte_above_ascii_is_a_question_mark(void)
{
        CLEANUP(table_freep) struct table *table = top_message("NAME", "caf\xc3\xa9");

        check_text(fit(table, 80), "NAME|caf?\?|");
}

static void a_terminal_folds_text_and_cuts_no_number(void)
{
        static const struct column columns[] = { { "n", "N", COLUMN_RIGHT },
                                                 { "text", "TEXT", COLUMN_WRAP } };
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, columns);
        CLEANUP(closep) int terminal = posix_openpt(O_RDWR | O_NOCTTY);
        char text[256] = "";

        check_equal(unlockpt(terminal), 0);
        check_equal(ioctl(terminal, TIOCSWINSZ, &(struct winsize){ .ws_col = 20 }), 0);

        FILE *out = fopen(ptsname(terminal), "we");
        table_uint(table, 123456);
        table_text(table, "abcdefghijklmnop");
        check_equal(table_print(table, &(struct output_options){ out }, NULL), 0);
        fclose(out);
        while (read(terminal, text + strlen(text), sizeof(text) - 1 - strlen(text)) > 0)
                continue;
        check_text(text, "     N  TEXT\r\n123456  abcdefghijkl\r\n        mnop\r\n");
}

/* A list with one row, which has a text and an empty list. */
static void print_json(const char *text, FILE *out)
{
        static const struct column columns[] = { { "text" }, { NULL, "ONLY TEXT" }, { "list" } };
        CLEANUP(table_freep)
        struct table *table = TABLE(TABLE_LIST, columns), *list = TABLE(TABLE_LIST, columns);

        table_text(table, text);
        table_uint(table, 1);
        table_nest(table, list);
        check_equal(table_print(table, &(struct output_options){ out, OUTPUT_JSON }, NULL), 0);
        fclose(out);
}

static void json_escapes_all_but_printable_utf8(void)
{
        char text[256] = "";

        print_json("\"\\/\n\x01\x7f\xc3\xa9\xe2\x80\xa8\xff", fmemopen(text, sizeof(text), "w"));
        check_text(text, "[{\"text\":\"\\\"\\\\/\\n\\u0001\\u007f\xc3\xa9\\u2028\\\\xff\",\"list\":[]}]\n");
}

static void json_is_indented_for_a_terminal(void)
{
        CLEANUP(closep) int terminal = posix_openpt(O_RDWR | O_NOCTTY);
        char text[256] = "";

        check_equal(unlockpt(terminal), 0);
        print_json("{\",:}", fopen(ptsname(terminal), "we"));
        while (read(terminal, text + strlen(text), sizeof(text) - 1 - strlen(text)) > 0)
                continue;
        check_text(text,
                   "[\r\n  {\r\n    \"text\": \"{\\\",:}\",\r\n    \"list\": [\r\n    ]\r\n  }\r\n]\r\n");
}

static void add_cgroup(struct report *report, struct target target, const uint64_t counts[3], double share)
{
        const uint32_t generics[] = { 0, GENERIC_HARDWARE(CPU_CYCLES), GENERIC_HARDWARE(INSTRUCTIONS) };

        for (unsigned i = 0; i < ARRAY_SIZE(generics); i++)
                report_add(report, &(struct row){ target,
                                                  { .generic = generics[i] },
                                                  i,
                                                  .count = counts[i],
                                                  .elapsed_ns = NS_PER_S,
                                                  .share = share });
}

static void top_lists_the_busiest_services_first(void)
{
        CLEANUP(report_clear) struct report report = { 0 };

        add_cgroup(&report, (struct target){ TARGET_CGROUP, .cgroup = "/" }, (uint64_t[]){ 900000000, 0, 0 },
                   1);
        add_cgroup(&report, (struct target){ TARGET_CGROUP, .cgroup = "/idle" }, (uint64_t[]){ 0, 0, 0 }, 1);
        add_cgroup(&report, (struct target){ TARGET_CGROUP, .cgroup = "/a" },
                   (uint64_t[]){ 10000000, 20, 30 }, 0);
        add_cgroup(&report, (struct target){ TARGET_CGROUP, .cgroup = "/b", .runs_in.service = "b.service" },
                   (uint64_t[]){ 20000000, 20, 10 }, 1);

        CLEANUP(table_freep) struct table *table = top_services(&report, true);
        check_text(fit(table, 80), "SERVICE                              CPU  INSTRUCTIONS   IPC|"
                                   "b.service                           2.0%         10 /s  0.50|"
                                   "/a                                >=1.0%       >=30 /s  1.50|"
                                   "(idle, and the kernel's threads)   90.0%          0 /s     -|");
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(names_are_cut_before_columns_are_dropped),
                UNIT_CASE(without_a_locale_each_byte_above_ascii_is_a_question_mark),
                UNIT_CASE(a_terminal_folds_text_and_cuts_no_number),
                UNIT_CASE(json_escapes_all_but_printable_utf8),
                UNIT_CASE(json_is_indented_for_a_terminal),
                UNIT_CASE(top_lists_the_busiest_services_first),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
