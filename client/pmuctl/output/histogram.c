#include <math.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/pmuctl/output/histogram.h"

#define MAX_BARS 24
#define MAX_SKETCH 20
#define LEVELS 8
#define NAME_SIZE (4 * PMUD_MAX_NAME + 1)

struct bar {
        uint64_t low, high, count;
};

/* Block characters need the user's locale to be UTF-8, and for ncurses pmuctl's own too. */
static bool can_draw_blocks(void)
{
        static const char *const variables[] = { "LC_ALL", "LC_CTYPE", "LANG" };

        if (MB_CUR_MAX == 1)
                return false;
        for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
                const char *locale = getenv(variables[i]);

                if (locale && *locale)
                        return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
        }
        return false;
}

struct formatted format_span(const struct row *row, uint64_t value)
{
        return format_value(&row->counter, value);
}

/* Joins neighbouring buckets, as few as will fit the filled ones into `most` bars. */
static unsigned make_bars(const struct pmud_summary *summary, struct bar *bars, unsigned most)
{
        unsigned first = 0, last = PMUD_BUCKETS - 1, step, n = 0;

        while (first < last && summary->buckets[first] == 0)
                first++;
        while (last > first && summary->buckets[last] == 0)
                last--;
        step = (last - first) / most + 1;

        for (unsigned i = first; i <= last; i++) {
                if ((i - first) % step == 0)
                        bars[n++] = (struct bar){ .low = pmud_bucket_low(i) };
                bars[n - 1].high = pmud_bucket_high(i);
                bars[n - 1].count += summary->buckets[i];
        }
        return n;
}

static unsigned join_empty_bars(struct bar *bars, unsigned n)
{
        unsigned last = 0;

        for (unsigned i = 1; i < n; i++)
                if (bars[i].count == 0 && bars[last].count == 0)
                        bars[last].high = bars[i].high;
                else
                        bars[++last] = bars[i];
        return last + 1;
}

static uint64_t tallest(const struct bar *bars, unsigned n)
{
        uint64_t count = 1;

        for (unsigned i = 0; i < n; i++)
                count = MAX(count, bars[i].count);
        return count;
}

static void draw_bar(double length, FILE *out)
{
        static const char *const eighths[LEVELS] = { "", "▏", "▎", "▍", "▌", "▋", "▊", "▉" };
        unsigned parts = (unsigned)ceil(length * LEVELS);
        bool blocks = can_draw_blocks();

        for (unsigned i = 0; i < parts / LEVELS; i++)
                fputs(blocks ? "█" : "#", out);
        if (parts % LEVELS)
                fputs(blocks ? eighths[parts % LEVELS] : "|", out);
}

static void draw_marks(const struct pmud_summary *summary, const struct bar *bar, FILE *out)
{
        static const struct {
                const char *name;
                double q;
        } marks[] = { { "p50", 0.5 }, { "p99", 0.99 }, { "p99.9", 0.999 } };

        for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
                uint64_t value = pmud_summary_quantile(summary, marks[i].q);

                if (value >= bar->low && value <= bar->high)
                        fprintf(out, " %s", marks[i].name);
        }
}

static void draw_title(const struct row *row, FILE *out)
{
        char label[NAME_SIZE], region[NAME_SIZE], event[NAME_SIZE];

        fprintf(out, "\n%s: %s, %s", pmud_text_escape(row->target.label, label, sizeof(label)),
                pmud_text_escape(row->target.region, region, sizeof(region)),
                pmud_text_escape(row->counter.name, event, sizeof(event)));
        if (!(row->counter.id.encoding.excludes & PMUD_EXCLUDES_KERNEL))
                fprintf(out, " (%s)", named_counter_modes(&row->counter));
        if (row->target.tid)
                fprintf(out, ", thread %u", (unsigned)row->target.tid);
        fputc('\n', out);
}

void histogram_draw(const struct row *row, FILE *out)
{
        const struct pmud_summary *summary = &row->spans->summary;
        struct winsize terminal = { 0 };
        int value_width = 0, count_width, room;
        struct bar bars[MAX_BARS];
        uint64_t top;
        unsigned n;

        if (summary->count == 0)
                return;
        n = join_empty_bars(bars, make_bars(summary, bars, MAX_BARS));
        bars[0].low = MAX(bars[0].low, summary->min);
        bars[n - 1].high = MIN(bars[n - 1].high, summary->max);
        top = tallest(bars, n);

        for (unsigned i = 0; i < 2 * n; i++) {
                uint64_t edge = i % 2 ? bars[i / 2].high : bars[i / 2].low;

                value_width = MAX(value_width, (int)strlen(format_span(row, edge).text));
        }
        count_width = (int)strlen(format_count(top).text);
        if (ioctl(fileno(out), TIOCGWINSZ, &terminal) < 0 || terminal.ws_col == 0)
                terminal.ws_col = 80;
        room = terminal.ws_col - 2 * value_width - count_width - (int)strlen("   -     p50 p99 p99.9");
        room = MIN(MAX(room, 4), 60);

        draw_title(row, out);
        for (unsigned i = 0; i < n; i++) {
                fprintf(out, "  %*s - %*s  %*s ", value_width, format_span(row, bars[i].low).text,
                        value_width, format_span(row, bars[i].high).text, count_width,
                        format_count(bars[i].count).text);
                draw_bar((double)bars[i].count / (double)top * room, out);
                draw_marks(summary, &bars[i], out);
                fputc('\n', out);
        }
}

struct formatted histogram_sketch(const struct row *row, unsigned width)
{
        static const char *const blocks[LEVELS + 1] = { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
        static const char *const plain[LEVELS + 1] = { " ", ".", ".", ":", ":", "+", "+", "#", "#" };
        const char *const *levels = can_draw_blocks() ? blocks : plain;
        struct formatted result = { "" };
        struct bar bars[MAX_SKETCH];
        unsigned n = make_bars(&row->spans->summary, bars, MIN(width, MAX_SKETCH));
        double top = log1p((double)tallest(bars, n));
        char *end = result.text;

        for (unsigned i = 0; i < n; i++)
                end = stpcpy(end, levels[(int)ceil(log1p((double)bars[i].count) / top * LEVELS)]);
        return result;
}
