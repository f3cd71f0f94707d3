/*
 * Hostile region files, through the report to every output. The input is a few choices, a name, and then
 * "edits" to the files of two threads, between which reports are made. Whatever the files hold, text must be
 * harmless, JSON must parse, and top's lines must fit.
 */
#include <assert.h>
#include <json.h>
#include <locale.h>
#include <wchar.h>

#include "base/text.h"
#include "client/pmuctl/output/output.h"
#include "client/report/regions.h"
#include "tests/fuzz/fuzz.h"
#include "tests/report/pages.h"

#define MAX_REPORTS 3
#define FILE_SIZE ((size_t)1 << 20)

enum {
        IS_WINDOW = 1 << 0,
        IN_FULL = 1 << 1,
        FIRST_EVENT_ONLY = 1 << 2,
        MERGE = 1 << 3,
        FOR_PROMETHEUS = 1 << 4,
        SMALL_QUOTA = 1 << 5,
        ONE_ENDS = 1 << 6,
};

struct __attribute__((packed)) choices {
        uint16_t counters[2];
        uint8_t flags, width, order;
        char name[25];
};

struct __attribute__((packed)) edit {
        uint8_t kind, place, field;
        uint64_t value;
};

struct output {
        FILE *file;
        char *text;
        size_t size;
};

/* No writer runs that a reader could wait for. */
int __wrap_sched_yield(void);
int __wrap_sched_yield(void)
{
        return 0;
}

static void open_output(struct output *output)
{
        output->file = open_memstream(&output->text, &output->size);
        assert(output->file);
}

/* Escaping a harmless line changes nothing. */
static void close_output(struct output *output, void (*check_line)(const char *line))
{
        fclose(output->file);

        CLEANUP(freep) char *text = output->text;
        CLEANUP(freep) char *escaped = malloc(output->size + 1);
        assert(escaped && strlen(text) == output->size);
        for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
                assert(strcmp(pmud_text_escape(line, escaped, output->size + 1), line) == 0);
                if (check_line && line[0])
                        check_line(line);
        }
}

static void check_json(const char *line)
{
        json_object *value = json_tokener_parse(line);

        assert(value);
        json_object_put(value);
}

static void check_sample(const char *line)
{
        const char *value = strrchr(line, ' ');

        assert(line[0] == '#' ||
               (strncmp(line, "pmud_", 5) == 0 && value && value[1] >= '0' && value[1] <= '9'));
}

static void write_explanations(const struct report *report, const struct choices *choices, bool json)
{
        struct explanation_style style = { choices->width, choices->flags & IS_WINDOW,
                                           choices->flags & IN_FULL };
        struct output output;
        FILE *real_stderr = stderr;

        open_output(&output);
        if (!json)
                stderr = output.file;
        explanations_print(
                report, &style,
                &(struct output_options){ .format = json ? OUTPUT_JSON : OUTPUT_TEXT, .out = output.file },
                NULL);
        stderr = real_stderr;
        close_output(&output, json ? check_json : NULL);
}

static void write_top(const struct report *report, const struct choices *choices)
{
        struct region_choices chosen = { choices->order % N_REGION_ORDERS,
                                         choices->flags & FIRST_EVENT_ONLY };
        CLEANUP(region_list_clear) struct region_list list = { 0 };
        char line[TABLE_LINE_SIZE];
        struct output output;

        region_list_fill(&list, report, &chosen);

        CLEANUP(table_freep)
        struct table *table = top_regions(&list, 0, SIZE_MAX, choices->flags & IS_WINDOW);
        open_output(&output);
        table_fit(table, choices->width);
        for (size_t i = 0; i < table_lines(table); i++) {
                wchar_t wide[TABLE_LINE_SIZE];

                fprintf(output.file, "%s\n", table_line(table, i, line));
                assert(mbstowcs(wide, line, TABLE_LINE_SIZE) < TABLE_LINE_SIZE &&
                       wcswidth(wide, TABLE_LINE_SIZE) <= choices->width);
        }
        close_output(&output, NULL);
}

static void write_all(struct region_set *set, struct series_set *series, const struct choices *choices)
{
        CLEANUP(region_report_clear)
        struct region_report regions = { .merge = choices->flags & MERGE,
                                         .explain = true,
                                         .only_new = choices->flags & IS_WINDOW };
        struct output output;

        /* Both would move the same positions on. */
        if (choices->flags & FOR_PROMETHEUS) {
                open_output(&output);
                scrape_write(series, set, output.file);
                close_output(&output, check_sample);
                return;
        }
        region_report_add_all(&regions, set);
        write_explanations(&regions.report, choices, false);
        write_explanations(&regions.report, choices, true);
        write_top(&regions.report, choices);
}

/* The header, the record and its counters. */
static void edit_file(const struct page *page, const struct edit *edit)
{
        char *record = (char *)page->header + REGION_FILE_HEADER_SIZE;
        char *starts[] = { (char *)page->header, record, record + region_record_size(page->n_counters) };

        ((uint64_t *)starts[edit->place % ARRAY_SIZE(starts)])[edit->field] = edit->value;
}

static struct pmud_place make_place(const struct edit *edit)
{
        struct pmud_place place = { edit->value,
                                    edit->value >> edit->field % 64,
                                    edit->field,
                                    edit->place,
                                    edit->field % 8,
                                    edit->place,
                                    { edit->field / 64, edit->field / 128 } };

        /* The name has no end. */
        memcpy(place.thread.name, &edit->value, sizeof(edit->value));
        memset(place.thread.name + sizeof(edit->value), edit->place,
               sizeof(place.thread.name) - sizeof(edit->value));
        return place;
}

/* Each word of a page can be reached, and the few that matter most are easy to. */
static void apply(const struct page *page, const struct edit *edit)
{
        size_t n = page->n_counters;
        uint64_t *words = (uint64_t *)page->head, values[PMUD_MAX_EVENTS];
        struct slow_span span = { 0 };
        struct pmud_cause_total *total;

        switch (edit->kind / 2 % 8) {
        case 0:
                words[(edit->place << 8 | edit->field) % (pmud_region_size(n) / sizeof(*words))] =
                        edit->value;
                break;
        case 1:
                for (size_t i = 0; i < n; i++)
                        values[i] = edit->value >> (i * edit->field % 64);
                page_record(page, edit->place, values);
                break;
        case 2:
                ((uint64_t *)page->slow)[edit->field % (sizeof(*page->slow) / sizeof(*words))] = edit->value;
                break;
        case 3:
                total = pmud_cause_total_at(page->head, n, edit->field % PMUD_CAUSES);
                total->count += edit->place;
                pmud_slow_add_place(page->head, n,
                                    &(struct pmud_place_total){ make_place(edit), edit->place, edit->value });
                ((uint64_t *)total)[edit->place % (pmud_cause_total_size(n) / sizeof(*words))] = edit->value;
                break;
        case 4:
                /* So many spans at once that a merge must choose among them. */
                for (unsigned i = 0; i <= edit->place % PMUD_KEPT_SPANS; i++) {
                        span.head = (struct pmud_slow_span){
                                edit->value << i, edit->value,      .flags = edit->kind / 8 | 1,
                                edit->field % 16, edit->field / 16, .late = edit->value >> i
                        };
                        span.head.places[i % PMUD_SPAN_PLACES] = make_place(edit);
                        span.values[0] = edit->value + i;
                        pmud_kept_store(page->head, n, i, &span);
                }
                break;
        case 5:
                edit_file(page, edit);
                break;
        case 6:
                /* Another record, which may lie anywhere. */
                file_add_record(page->header,
                                REGION_FILE_HEADER_SIZE + (edit->value & 0xfff) * REGION_FILE_ALIGNMENT,
                                edit->place, edit->field % 2 ? "a" : "b", edit->field / 2 % 4 ?: PAGE_TICKS);
                break;
        default:
                pmud_kept_load(&span, page->head, n, edit->place % PMUD_KEPT_SPANS);
                memcpy((char *)&span + edit->field * sizeof(*words) % pmud_slow_span_size(n), &edit->value,
                       sizeof(*words));
                pmud_kept_store(page->head, n, edit->place % PMUD_KEPT_SPANS, &span);
                break;
        }
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
        if (!setlocale(LC_CTYPE, "C.UTF-8"))
                abort();
        return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        CLEANUP(region_set_clear) struct region_set set = { .with_places = true };
        CLEANUP(series_clear) struct series_set series = { 0 };
        struct choices choices;
        struct page pages[2];
        struct edit edit;
        unsigned reports = 1;

        if (size < sizeof(choices))
                return 0;
        memcpy(&choices, data, sizeof(choices));
        choices.name[sizeof(choices.name) - 1] = '\0';
        set.ticks_hz = choices.width;
        set.memory_quota = choices.flags & SMALL_QUOTA ? FILE_SIZE / 16 : FILE_SIZE;
        for (size_t i = 0; i < ARRAY_SIZE(pages); i++) {
                /* Prometheus's histograms are long, and only the first counter's series has slow spans. */
                unsigned counters = choices.counters[i] % (2 * PAGE_NAMED_AGAIN);

                if (choices.flags & FOR_PROMETHEUS)
                        counters &= PAGE_TICKS | PAGE_NAMED;

                struct region_file_header *header;
                CLEANUP(closep) int fd = file_create(&header, FILE_SIZE);
                file_add_record(header, REGION_FILE_HEADER_SIZE, 0, choices.name, counters ?: PAGE_TICKS);
                pages[i] = file_page(header, REGION_FILE_HEADER_SIZE);
                pages[i].file = file_add_to_set(&set, fd, choices.name);
                pages[i].file->target.pid = getpid(); /* in which places are looked up */
                pages[i].size = FILE_SIZE;
        }

        for (size_t at = sizeof(choices); at + sizeof(edit) <= size; at += sizeof(edit)) {
                memcpy(&edit, data + at, sizeof(edit));
                apply(&pages[edit.kind % 2], &edit);
                if (edit.kind >= 0xf0 && reports++ < MAX_REPORTS)
                        write_all(&set, &series, &choices);
        }
        pages[0].file->ended = set.any_ended = choices.flags & ONE_ENDS;
        write_all(&set, &series, &choices);

        for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
                page_unmap(&pages[i]);
        return 0;
}
