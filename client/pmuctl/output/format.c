/* Values as text, and messages on stderr. */
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <pwd.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "base/text.h"
#include "client/pmuctl/output/internal.h"

void say(const char *format, ...)
{
        char line[2048], escaped[4 * sizeof(line)];
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(line, sizeof(line), format, arguments);
        va_end(arguments);
        fflush(stdout);
        fprintf(stderr, "pmuctl: %s\n", pmud_text_escape(line, escaped, sizeof(escaped)));
}

unsigned terminal_width(FILE *out)
{
        struct winsize terminal;

        return ioctl(fileno(out), TIOCGWINSZ, &terminal) < 0 ? 0 : terminal.ws_col;
}

int output_flush(FILE *out, struct pmud_error *error)
{
        if (fflush(out) != 0 || ferror(out))
                return pmud_fail(error, -EIO, "system", "cannot write the report: %m");
        return 0;
}

/*
 * Writes at least `least` digits, with a comma between each three if `grouped`, and returns their end. A long
 * table has millions of numbers, for which printf() would take most of the time.
 */
static char *put_digits(char *text, uint64_t value, int least, bool grouped)
{
        char reversed[24];
        int n = 0;

        for (; value > 0 || n < least; value /= 10)
                reversed[n++] = (char)('0' + value % 10);
        while (n-- > 0) {
                *text++ = reversed[n];
                if (grouped && n > 0 && n % 3 == 0)
                        *text++ = ',';
        }
        *text = '\0';
        return text;
}

struct formatted format_digits(uint64_t value)
{
        struct formatted result;

        put_digits(result.text, value, 1, false);
        return result;
}

struct formatted format_count(uint64_t value)
{
        struct formatted result;

        put_digits(result.text, value, 1, true);
        return result;
}

struct formatted format_fixed(double value, int decimals)
{
        static const unsigned powers[] = { 1, 10, 100, 1000 };
        unsigned power = powers[decimals];
        struct formatted result;

        if (signbit(value) || !(value < 1e6)) {
                snprintf(result.text, sizeof(result.text), "%.*f", decimals, value);
                return result;
        }

        /* fma() does not round the product, so only a true tie gives 0. That goes to the even digit. */
        unsigned whole = (unsigned)(value * power);
        double above_half = fma(value, power, -(whole + 0.5));
        whole += above_half > 0 || (above_half == 0 && whole % 2 == 1);

        char *end = put_digits(result.text, whole / power, 1, false);
        if (decimals > 0) {
                *end++ = '.';
                put_digits(end, whole % power, decimals, false);
        }
        return result;
}

struct formatted format_quantity(double value, const char *unit)
{
        static const char *const prefixes[] = { "", "k", "M", "G", "T", "P", "E" };
        static const char *const times[] = { "ns", "us", "ms", "s" };
        bool is_time = strcmp(unit, "ns") == 0 || strncmp(unit, "ns/", 3) == 0;
        /* A unit that sysfs gave, such as MiB, may have a prefix already. */
        bool is_bare = !unit[0] || unit[0] == '/' || strcmp(unit, "B") == 0 || strncmp(unit, "B/", 2) == 0 ||
                       strcmp(unit, "Hz") == 0;
        size_t steps = is_time ? ARRAY_SIZE(times) : is_bare ? ARRAY_SIZE(prefixes) : 1, step = 0;

        for (; fabs(value) >= 999.5 && step + 1 < steps; step++)
                value /= 1000;

        int decimals = (fabs(value) < 99.95) + (fabs(value) < 9.995);
        if (step == 0 && value == floor(value))
                decimals = 0;

        struct formatted result = format_fixed(value, decimals);
        const char *rest[] = { step || unit[0] ? " " : "", is_time ? times[step] : prefixes[step],
                               is_time ? unit + 2 : unit };
        size_t length = strlen(result.text);
        for (size_t i = 0; i < ARRAY_SIZE(rest); i++)
                for (const char *c = rest[i]; *c && length + 1 < sizeof(result.text); c++)
                        result.text[length++] = *c;
        result.text[length] = '\0';
        return result;
}

struct formatted format_value(const struct named_counter *counter, uint64_t value)
{
        if (counter->scale == 1 && !counter->unit[0])
                return format_count(value);
        return format_quantity((double)value * counter->scale, counter->unit);
}

struct formatted format_briefly(const struct named_counter *counter, double value)
{
        if (value < 1e6)
                return format_value(counter, (uint64_t)(fmax(value, 0) + 0.5));
        return format_quantity(value * counter->scale, counter->unit);
}

struct formatted format_rate(double per_second, const char *unit)
{
        char rate_unit[40];

        snprintf(rate_unit, sizeof(rate_unit), "%s/s", unit);
        return format_quantity(per_second, rate_unit);
}

struct formatted format_user(uid_t uid)
{
        /* Rows come in runs of one user, and a look-up may go over the network. */
        static struct formatted last;
        static uid_t last_uid;

        if (last.text[0] && uid == last_uid)
                return last;

        const struct passwd *user = getpwuid(uid);
        if (user)
                snprintf(last.text, sizeof(last.text), "%s", user->pw_name);
        else
                snprintf(last.text, sizeof(last.text), "%u", (unsigned)uid);
        last_uid = uid;
        return last;
}

struct formatted format_time(uint64_t realtime_ns)
{
        /* The rows of one report have one time. */
        static struct formatted last;
        static time_t last_then, last_now;
        time_t then = (time_t)(realtime_ns / NS_PER_S), now = time(NULL);
        struct formatted result = { "?" };
        struct tm local, today;

        if (last.text[0] && then == last_then && now == last_now)
                return last;
        if (!localtime_r(&then, &local) || !localtime_r(&now, &today))
                return result;
        if (local.tm_year == today.tm_year && local.tm_yday == today.tm_yday)
                strftime(result.text, sizeof(result.text), "%T", &local);
        else
                strftime(result.text, sizeof(result.text), "%F %T", &local);
        last_then = then;
        last_now = now;
        return last = result;
}

struct formatted format_thread(uint32_t pid, uint32_t tid)
{
        struct formatted name;
        char path[64];

        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/task/%" PRIu32 "/comm", pid, tid);
        if (pmud_file_read(AT_FDCWD, path, name.text, sizeof(name.text)) < 0)
                name.text[0] = '\0';
        return name;
}

struct formatted format_metric(const struct metric_row *row)
{
        struct formatted result = { "unavailable" };
        double value = metric_row_value(row);
        const char *unit = row->metric->unit;

        if (isnan(value))
                return result;
        if (strcmp(unit, "Hz") == 0 || strcmp(unit, "B/s") == 0 || (!unit[0] && fabs(value) >= 1000))
                return format_quantity(value, unit);
        /* Two decimals would show a small ratio as 0. */
        snprintf(result.text, sizeof(result.text),
                 fabs(value) < 0.1 && value != 0 && unit[0] != '%' ? "%.2g%s%s" : "%.2f%s%s", value,
                 unit[0] && unit[0] != '%' ? " " : "", unit);
        return result;
}

struct formatted format_ratio(const struct ratio *ratio)
{
        struct formatted result = { "" };

        if (!isnan(ratio_value(ratio)))
                snprintf(result.text, sizeof(result.text), "%.2f%s", ratio_value(ratio), ratio->metric->unit);
        return result;
}

struct formatted format_domain(const struct target *target)
{
        struct formatted result = { "all" };

        if (target->domain != ALL_DOMAINS)
                snprintf(result.text, sizeof(result.text), "%s %d", target_kind_name(target->kind),
                         target->domain);
        return result;
}
