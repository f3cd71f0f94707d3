#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <pwd.h>
#include <stdbool.h>
#include <string.h>

#include "base/file.h"
#include "base/util.h"
#include "client/pmuctl/output/format.h"

struct formatted format_count(uint64_t value)
{
        struct formatted result = { "" };
        char digits[24], *end = result.text;
        int length = snprintf(digits, sizeof(digits), "%" PRIu64, value);

        for (int i = 0; i < length; i++) {
                if (i > 0 && (length - i) % 3 == 0)
                        *end++ = ',';
                *end++ = digits[i];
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
        struct formatted result;

        for (; fabs(value) >= 999.5 && step + 1 < steps; step++)
                value /= 1000;

        int decimals = (fabs(value) < 99.95) + (fabs(value) < 9.995);
        if (step == 0 && value == floor(value))
                decimals = 0;
        snprintf(result.text, sizeof(result.text), "%.*f%s%s%s", decimals, value, step || unit[0] ? " " : "",
                 is_time ? times[step] : prefixes[step], is_time ? unit + 2 : unit);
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
        time_t then = (time_t)(realtime_ns / NS_PER_S), now = time(NULL);
        struct formatted result = { "?" };
        struct tm local, today;

        if (!localtime_r(&then, &local) || !localtime_r(&now, &today))
                return result;
        if (local.tm_year == today.tm_year && local.tm_yday == today.tm_yday)
                strftime(result.text, sizeof(result.text), "%T", &local);
        else
                strftime(result.text, sizeof(result.text), "%F %T", &local);
        return result;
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
