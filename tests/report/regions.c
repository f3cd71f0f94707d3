/* Reading region files: what is mapped, what is refused, which spans are new, and what is counted as lost. */
#include <math.h>
#include <sys/mman.h>

#include "proto/frame.h"
#include "tests/harness/harness.h"
#include "tests/report/pages.h"

#define FILE_SIZE ((size_t)64 << 20)
#define FIRST REGION_FILE_HEADER_SIZE
#define VALUES(...) ((const uint64_t[PMUD_MAX_EVENTS]){ __VA_ARGS__ })

/* Each case is a process of its own. */
static struct region_set set;
static struct region_report regions;

struct program {
        struct region_file_header *header;
        struct mapped_file *file;
        uint64_t end;
        int fd;
};

static struct program start(const char *label)
{
        struct program program = { .end = FIRST };

        program.fd = file_create(&program.header, FILE_SIZE);
        program.file = file_add_to_set(&set, program.fd, label);
        return program;
}

static struct page add(struct program *program, uint32_t thread, const char *name, unsigned counters)
{
        uint64_t offset = program->end;

        program->end = file_add_record(program->header, offset, thread, name, counters);
        return file_page(program->header, offset);
}

static const struct report *read_set(void)
{
        region_report_clear(&regions);
        check_equal(region_report_add_all(&regions, &set), 0);
        return &regions.report;
}

static int try_file(size_t size, int seals, uint32_t version)
{
        CLEANUP(closep) int fd = memfd_create("file", MFD_ALLOW_SEALING);
        CLEANUP(pmud_region_reader_close) struct region_reader reader = { 0 };

        check_equal(write(fd, &version, sizeof(version)), sizeof(version));
        check_equal(ftruncate(fd, (off_t)size), 0);
        check_equal(fcntl(fd, F_ADD_SEALS, seals), 0);
        return pmud_region_reader_open(&reader, fd);
}

static void only_a_whole_and_sealed_file_is_mapped(void)
{
        check_equal(try_file(FIRST, F_SEAL_SHRINK, PROTOCOL_VERSION), 0);
        check_equal(try_file(FIRST, F_SEAL_GROW | F_SEAL_SEAL, PROTOCOL_VERSION), -EBADF);
        check_equal(try_file(FIRST - 1, F_SEAL_SHRINK, PROTOCOL_VERSION), -EBADF);
        check_equal(try_file(FIRST, F_SEAL_SHRINK, PROTOCOL_VERSION + 1), -EPROTONOSUPPORT);

        file_add_to_set(&set, -1, "app");
        check_equal(read_set()->lost.counts[LOSS_UNMAPPED_REGIONS], 1);
}

static void new_records_and_spans_are_returned_once(void)
{
        struct program program = start("app");
        struct page page = add(&program, 0, "a", PAGE_TICKS);

        close(program.fd);
        regions.only_new = true;
        page_record(&page, 2, VALUES(5));
        check_equal(read_set()->rows[0]->spans->summary.count, 2);

        for (uint32_t thread = 1; thread <= 100; thread++)
                add(&program, thread, "a", PAGE_TICKS);
        page_record(&page, 1, VALUES(9));

        const struct histogram *spans = &read_set()->rows[0]->spans->summary;
        check(spans->count == 1 && spans->sum == 9 && spans->min == 9 && spans->max == 9);
        check_equal(read_set()->rows[0]->spans->summary.count, 0);
        check_equal(program.file->n_regions, 101);
        for (uint32_t i = 0; i <= 100; i++)
                check_equal(program.file->regions[i]->target.thread, i);
}

#define N_FAULTS 15

static void damage(struct region_file_header *header, unsigned fault)
{
        struct region_record *record = (struct region_record *)((char *)header + header->newest);
        struct pmud_page_counter *counter =
                (struct pmud_page_counter *)((char *)header + record->counters_at);
        uint64_t *words[] = { &header->newest, &header->newest, &header->newest,
                              &record->older,  &record->older,  &record->counters_at };
        const uint64_t values[] = { header->newest + 8, FILE_SIZE - 64, -UINT64_C(64), header->newest, 0,
                                    FILE_SIZE };
        const double scales[] = { NAN, INFINITY, -1 };

        if (fault < 6)
                *words[fault] = values[fault];
        else if (fault < 9)
                counter->scale = scales[fault - 6];
        else if (fault < 11)
                record->n_counters = fault == 9 ? 0 : PMUD_MAX_EVENTS + 1;
        else if (fault < 13)
                memset(record->name, fault == 11 ? 0 : 'x', sizeof(record->name));
        else if (fault == 13)
                memset(counter->unit, 'x', sizeof(counter->unit));
        else {
                header->newest = FIRST;
                file_add_record(header, FIRST + 1024, 0, "inside the first", PAGE_TICKS);
        }
}

static void an_invalid_record_is_a_loss_and_the_earlier_ones_stay(void)
{
        for (unsigned fault = 0; fault < N_FAULTS; fault++) {
                struct program program = start("app");

                add(&program, 0, "good", PAGE_TICKS);
                check_equal(read_set()->n_rows, 1);
                add(&program, 0, "bad", PAGE_TICKS);
                damage(program.header, fault);
                check_equal(read_set()->n_rows, 1);
                check_equal(regions.report.lost.counts[LOSS_INVALID_REGIONS], program.header->n_regions - 1);
                region_set_clear(&set);
        }
}

static void ticks_without_a_scale_get_the_daemons(void)
{
        struct program program = start("app");
        struct region_record *record =
                (void *)((char *)add(&program, 0, "a", PAGE_TICKS).head - region_page_distance("a"));

        ((struct pmud_page_counter *)((char *)program.header + record->counters_at))->scale = 0;
        set.ticks_hz = 250000000;
        check(read_set()->rows[0]->counter.scale == 4);
}

static void a_users_files_share_a_quota(void)
{
        struct program first = start("first"), second = start("second"), other = start("other");

        other.file->target.uid++;
        for (uint32_t thread = 0; thread < 4; thread++) {
                add(&first, thread, "a", PAGE_TICKS);
                add(&second, thread, "a", PAGE_TICKS);
                add(&other, thread, "a", PAGE_TICKS);
        }
        set.memory_quota = first.end + first.end * 5 / 8;
        check_equal(read_set()->n_rows, 4 + 2 + 4);
        check_equal(regions.report.lost.counts[LOSS_OVER_QUOTA], 2);
        check_contains(regions.report.lost.notes[0].label, "second");

        first.file->ended = true;
        region_set_prune(&set);
        first = start("third");
        for (uint32_t thread = 0; thread < 4; thread++)
                add(&first, thread, "a", PAGE_TICKS);
        check_equal(read_set()->n_rows, 2 + 4 + 4);
}

static void empty_buckets_are_not_read(void)
{
        struct program program = start("app");
        struct page page = add(&program, 0, "a", PAGE_TICKS);
        struct pmud_region_counter *counter = (struct pmud_region_counter *)(page.head + 1);
        struct pmud_summary spans = { 0 };

        page_record(&page, 1, VALUES(5));
        *pmud_counter_admit(page.head, 1, 0, UINT64_MAX) = 1;
        counter->max = 5;
        pmud_summary_take(&spans, page.head, 1, 0);
        check(spans.buckets[5] == 1 && spans.buckets[PMUD_BUCKETS - 1] == 0);
}

static void a_threads_records_are_one_region(void)
{
        struct program program = start("app");
        struct page early = add(&program, 7, "a", PAGE_TICKS);
        struct page late = add(&program, 7, "a", PAGE_TICKS | PAGE_CYCLES | PAGE_INSTRUCTIONS);

        page_record(&early, 16, VALUES(10));
        page_record(&late, 100, VALUES(10, 20, 50));

        struct row *const *rows = read_set()->rows;
        check_equal(regions.report.n_rows, 3);
        check(rows[0]->spans->summary.count == 116 && rows[0]->spans->threads == 1);
        check(rows[1]->spans->summary.count == 100 && rows[1]->spans->threads == 1);
        check(row_ipc(rows[2]) == 2.5);
        check(rows[0]->spans->records != rows[1]->spans->records);
        check_equal(rows[1]->spans->records, rows[2]->spans->records);

        add(&program, 8, "a", PAGE_TICKS);
        check_equal(read_set()->n_rows, 4);
        regions.merge = true;
        check_equal(read_set()->rows[0]->spans->threads, 2);
}

static void a_metric_takes_the_spans_that_have_its_inputs(void)
{
        struct event inputs[] = { { .kind = EVENT_TICKS, .name = "ticks" } };
        struct metric metric = { .inputs = inputs, .n_inputs = 1 };
        struct report report = { 0 };
        struct metric_row *row =
                report_add_metric(&report, &(struct target){ 0 }, &(struct metric_list){ &metric, 1 }, 0);
        const struct named_counter ticks = { .scale = 1, .unit = "ns" }, other = { .scale = 1 };

        metric_row_add(row, &other, (double[]){ 1 }, 1, 16);
        check(row->state == METRIC_LACKS_INPUT);
        metric_row_add(row, &ticks, (double[]){ 500 }, 1, 100);
        metric_row_add(row, &other, (double[]){ 1 }, 1, 16);
        check(row->state == METRIC_HAS_INPUTS && row->spans == 100 && row->inputs[0] == 500);
        report_clear(&report);
}

static void a_file_is_found_again_under_a_new_id(void)
{
        struct program first = start("first"), second = start("second");
        struct page page = add(&first, 0, "a", PAGE_TICKS);

        regions.only_new = set.any_unlisted = true;
        page_record(&page, 5, VALUES(5));
        check_equal(read_set()->rows[0]->spans->summary.count, 5);
        check(region_set_find_again(&set, 1000, first.fd) == first.file);
        check(set.files[0] == second.file && set.files[region_set_position(&set, 1000)] == first.file);
        page_record(&page, 1, VALUES(5));
        check_equal(read_set()->rows[0]->spans->summary.count, 1);
}

static void nested_threads_get_the_viewers_ids(void)
{
        struct program program = start("app");

        program.file->is_nested = true;
        program.file->target.pid = getpid();
        add(&program, 0, "a", PAGE_TICKS).slow->tid = gettid();
        add(&program, 1, "a", PAGE_TICKS).slow->tid = gettid() + 1;
        check_equal(read_set()->rows[0]->target.tid, gettid());
        check_equal(regions.report.rows[1]->target.tid, 0);
}

static void intervals_show_only_new_losses(void)
{
        struct region_file_header *header = start("app").header;
        const uint64_t *counts = regions.report.lost.counts;

        regions.only_new = true;
        header->unplaced[UNPLACED_TOO_MANY_NAMES] = 5;
        header->n_refusals = 1;
        memset(header->problem.message, 'x', sizeof(header->problem.message));
        strcpy(header->unplaced_name, "n1025");
        check_contains(read_set()->lost.notes[0].detail, "n1025");
        check(counts[LOSS_TOO_MANY_NAMES] == 5 && counts[LOSS_NAMED_EVENTS] == 0);
        check(!losses_of_regions(&read_set()->lost));

        header->unplaced[UNPLACED_TOO_MANY_NAMES] = 7;
        header->events_are_named = true;
        read_set();
        check(counts[LOSS_TOO_MANY_NAMES] == 2 && counts[LOSS_NAMED_EVENTS] == 1);

        header->resets++;
        header->unplaced[UNPLACED_TOO_MANY_NAMES] = 9;
        check_equal(read_set()->lost.counts[LOSS_TOO_MANY_NAMES], 9);
}

static void losses_beyond_the_notes_are_still_listed(void)
{
        struct loss_note list[MAX_LISTED_LOSSES];
        struct losses lost = { 0 };

        for (uint32_t uid = 0; uid < MAX_LOSS_NOTES + 5; uid++)
                losses_add(&lost, LOSS_REFUSED_PROCESSES, 2, &(struct target){ .uid = uid }, "why");
        check_equal(losses_list(&lost, list), MAX_LOSS_NOTES + 1);
        check(!list[MAX_LOSS_NOTES].has_program && list[MAX_LOSS_NOTES].count == 10);
}

static struct series_set series;

/* Gives the series a program that has ended, with a span for each of its names. */
static void export_job(const char *label, unsigned first_name, unsigned n_names)
{
        struct program program = start(label);

        for (unsigned i = first_name; i < first_name + n_names; i++) {
                char name[16];

                snprintf(name, sizeof(name), "n%u", i);

                struct page page = add(&program, 0, name, PAGE_TICKS);
                page_record(&page, 1, VALUES(5));
        }
        program.file->ended = true;
        series_add(&series, read_set(), false);
}

static unsigned count_series(const char *labels)
{
        CLEANUP(freep) char *text = NULL;
        unsigned count = 0;
        size_t size;
        FILE *out = open_memstream(&text, &size);

        series_write(&series, out);
        fclose(out);
        for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
                count += strstr(line, "pmud_region_span_count{") && strstr(line, labels);
        return count;
}

static void the_exporter_serves_or_counts_every_span(void)
{
        export_job("job", 0, 1000);
        export_job("job", 1000, 1000);

        uint64_t left_out = series.lost.counts[LOSS_NO_SERIES];
        check(left_out > 0);
        check_equal(count_series("job") + left_out, 2000);

        /* Once they have been served, they give way. */
        export_job("job", 5000, 1);
        check_equal(count_series("n5000"), 1);
}

static void one_programs_names_do_not_evict_anothers(void)
{
        export_job("small", 0, 10);
        check_equal(count_series("small"), 10);
        for (unsigned run = 0; run < 3; run++) {
                export_job("large", 1000 * run, 1000);
                check_equal(count_series("small"), 10);
        }
        export_job("late", 0, 10);
        check_equal(count_series("late"), 10);
        check_equal(count_series("small"), 10);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(only_a_whole_and_sealed_file_is_mapped),
                UNIT_CASE(new_records_and_spans_are_returned_once),
                UNIT_CASE(an_invalid_record_is_a_loss_and_the_earlier_ones_stay),
                UNIT_CASE(ticks_without_a_scale_get_the_daemons),
                UNIT_CASE(a_users_files_share_a_quota),
                UNIT_CASE(empty_buckets_are_not_read),
                UNIT_CASE(a_threads_records_are_one_region),
                UNIT_CASE(a_metric_takes_the_spans_that_have_its_inputs),
                UNIT_CASE(a_file_is_found_again_under_a_new_id),
                UNIT_CASE(nested_threads_get_the_viewers_ids),
                UNIT_CASE(intervals_show_only_new_losses),
                UNIT_CASE(losses_beyond_the_notes_are_still_listed),
                UNIT_CASE(the_exporter_serves_or_counts_every_span),
                UNIT_CASE(one_programs_names_do_not_evict_anothers),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
