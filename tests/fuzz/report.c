/* Saved reports: one that is accepted must be shown by every output, and be written and read again alike. */
#include "client/pmuctl/output/changes.h"
#include "client/pmuctl/output/counts.h"
#include "client/pmuctl/output/distributions.h"
#include "client/pmuctl/output/explanations.h"
#include "client/pmuctl/output/series.h"
#include "tests/fuzz/fuzz.h"

static void show(const struct saved_report *saved, const struct options *options)
{
        CLEANUP(region_report_clear) struct region_report merged = { .merge = true, .by_service = true };
        CLEANUP(series_clear) struct series_set series = { 0 };

        if (saved->kind == SAVED_COUNTS) {
                counts_print(&saved->report, options, NULL);
                return;
        }
        distributions_print(&saved->report, false, options, NULL);
        if (region_report_add_report(&merged, &saved->report, 0) < 0)
                abort();
        explanations_print(&merged.report, &(struct explanation_style){ .width = 80 }, options, NULL);
        if (!options->json)
                series_write_report(&series, &saved->report, options->out);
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
        struct options options = {
                .out = nowhere, .histogram = true, .json = size % 2, .markdown = size % 4 == 2
        };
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
