#include "client/pmuctl/top/region_detail.h"
#include "client/pmuctl/output/output.h"
#include "client/report/watcher.h"

static void write_rows(struct region_detail *detail, const struct row *const *rows, size_t n_rows)
{
        struct explanation_style style = { .width = detail->width,
                                           .in_full = true,
                                           .now_ns = clock_ns(CLOCK_REALTIME) };
        const struct row *last = NULL;
        char *text = NULL;
        size_t size;
        FILE *out = open_memstream(&text, &size);

        if (!out)
                return;
        for (size_t i = 0; i < n_rows; i++)
                if (rows[i]->explanation && region_targets_compare(&rows[i]->target, &detail->target) == 0) {
                        explanation_write(rows[i], last, &style, out);
                        last = rows[i];
                }
        fclose(out);

        detail->has_ended = !last;
        free(last ? detail->text : text);
        if (last)
                detail->text = text;
}

void region_detail_open(struct region_detail *detail, const struct row *row, unsigned width)
{
        region_detail_close(detail);
        *detail = (struct region_detail){ .is_open = true, .target = row->target, .width = width };
        write_rows(detail, &row, 1);
}

void region_detail_refresh(struct region_detail *detail, const struct options *options)
{
        bool is_merged = detail->target.region_id == 0;
        /* Top's own watcher has let go of the threads that have ended. */
        CLEANUP(watcher_clear)
        struct watcher watcher = { .socket = options->socket,
                                   .pid = is_merged ? options->pid : detail->target.pid,
                                   .ended = true };
        CLEANUP(region_report_clear)
        struct region_report regions = { .merge = is_merged, .explain = true, .name = detail->target.region };

        if (watcher_list(&watcher, NULL) < 0 || region_report_add_all(&regions, &watcher.set) < 0)
                detail->has_ended = true;
        else
                write_rows(detail, (const struct row *const *)regions.report.rows, regions.report.n_rows);
}

void region_detail_close(struct region_detail *detail)
{
        free(detail->text);
        *detail = (struct region_detail){ 0 };
}
