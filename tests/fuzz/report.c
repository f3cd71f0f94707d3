/* Saved reports: one that is accepted must be shown by every output, and be written and read again alike. */
#include "client/pmuctl/output/output.h"
#include "client/report/comparison.h"
#include "tests/fuzz/fuzz.h"

static void show(const struct saved_report *saved, const struct output_options *options)
{
        CLEANUP(region_report_clear) struct region_report merged = { .merge = true, .by_service = true };
        CLEANUP(series_clear) struct series_set series = { 0 };
        struct trace trace;

        if (saved->kind == SAVED_COUNTS) {
                counts_print(&saved->report, 0, options, NULL);
                return;
        }
        distributions_print(&saved->report, false, options, NULL);
        if (region_report_add_report(&merged, &saved->report, 0) < 0)
                abort();
        explanations_print(&merged.report, &(struct explanation_style){ .width = 80 }, options, NULL);
        folded_write(&merged.report, NULL, options->out);
        trace_begin(&trace, options->out);
        trace_add(&trace, &merged.report, NULL);
        trace_end(&trace);
        series_add(&series, &saved->report, true);
        if (options->format != OUTPUT_JSON)
                series_write(&series, options->out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        CLEANUP(saved_clear) struct saved_report saved = { 0 };
        CLEANUP(saved_clear) struct saved_report again = { 0 };
        CLEANUP(comparison_clear) struct comparison comparison = { .limit = 0 };
        CLEANUP(freep) char *text = NULL;
        CLEANUP(freep) char *text_again = NULL;
        struct pmud_error error = { 0 };

        if (saved_parse(&saved, (const char *)data, size, "input", &error) < 0) {
                if (error.code != -EBADMSG || !strstr(error.message, "; "))
                        abort();
                return 0;
        }
        if (saved_print(&saved, &text, "copy", NULL) < 0 ||
            saved_parse(&again, text, strlen(text), "copy", NULL) < 0 ||
            saved_print(&again, &text_again, "copy", NULL) < 0)
                abort();

        if (strcmp(text, text_again) != 0)
                abort();

        CLEANUP(fclosep) FILE *nowhere = fopen("/dev/null", "we");
        struct output_options options = { .out = nowhere,
                                          .histogram = true,
                                          .format = size % 2        ? OUTPUT_JSON
                                                    : size % 4 == 2 ? OUTPUT_MARKDOWN
                                                                    : OUTPUT_TEXT };
        show(&saved, &options);
        if (comparison_make(&comparison, &saved, &again) < 0)
                abort();
        for (size_t i = 0; i < comparison.n_rows; i++)
                if (comparison.rows[i].verdict == VERDICT_REGRESSION ||
                    comparison.rows[i].verdict == VERDICT_MISSING)
                        abort();
        changes_print(&comparison, &saved, &again, &options, NULL);
        return 0;
}
