#include <sched.h>
#include <string.h>

#include "base/cpus.h"
#include "base/util.h"

#define WORDS (CPUS_MAX / CPUS_WORD_BITS)

int pmud_cpus_next(const struct cpus *set, int from)
{
        for (size_t i = from / CPUS_WORD_BITS; i < WORDS; i++) {
                unsigned long word = set->words[i];

                if (i == from / CPUS_WORD_BITS)
                        word &= ~0UL << (from % CPUS_WORD_BITS);
                if (word)
                        return (int)(i * CPUS_WORD_BITS) + __builtin_ctzl(word);
        }
        return -1;
}

unsigned pmud_cpus_count(const struct cpus *set)
{
        unsigned count = 0;

        for (size_t i = 0; i < WORDS; i++)
                count += __builtin_popcountl(set->words[i]);
        return count;
}

bool pmud_cpus_empty(const struct cpus *set)
{
        return !pmud_cpus_overlap(set, set);
}

bool pmud_cpus_equal(const struct cpus *a, const struct cpus *b)
{
        return memcmp(a, b, sizeof(*a)) == 0;
}

bool pmud_cpus_overlap(const struct cpus *a, const struct cpus *b)
{
        unsigned long both = 0;

        for (size_t i = 0; i < WORDS; i++)
                both |= a->words[i] & b->words[i];
        return both != 0;
}

bool pmud_cpus_within(const struct cpus *part, const struct cpus *whole)
{
        unsigned long outside = 0;

        for (size_t i = 0; i < WORDS; i++)
                outside |= part->words[i] & ~whole->words[i];
        return outside == 0;
}

void pmud_cpus_and(struct cpus *restrict set, const struct cpus *restrict other)
{
        for (size_t i = 0; i < WORDS; i++)
                set->words[i] &= other->words[i];
}

void pmud_cpus_or(struct cpus *restrict set, const struct cpus *restrict other)
{
        for (size_t i = 0; i < WORDS; i++)
                set->words[i] |= other->words[i];
}

void pmud_cpus_remove(struct cpus *restrict set, const struct cpus *restrict other)
{
        for (size_t i = 0; i < WORDS; i++)
                set->words[i] &= ~other->words[i];
}

static const char *skip_space(const char *text)
{
        return text + strspn(text, " \t\r\n");
}

static int parse_cpu(const char **text)
{
        const char *at = skip_space(*text);
        int cpu = 0;

        if (*at < '0' || *at > '9')
                return -EINVAL;
        for (; *at >= '0' && *at <= '9'; at++) {
                cpu = cpu * 10 + (*at - '0');
                if (cpu >= CPUS_MAX)
                        return -ERANGE;
        }
        *text = skip_space(at);
        return cpu;
}

int pmud_cpus_parse(struct cpus *set, const char *text)
{
        struct cpus parsed = { 0 };

        for (text = skip_space(text); *text; text = skip_space(text)) {
                int first = parse_cpu(&text), last = first;

                if (first < 0)
                        return first;
                if (*text == '-') {
                        text++;
                        last = parse_cpu(&text);
                }
                if (last < first)
                        return last < 0 ? last : -EINVAL;
                for (int cpu = first; cpu <= last; cpu++)
                        pmud_cpus_add(&parsed, cpu);
                if (*text == ',')
                        text++;
        }
        *set = parsed;
        return 0;
}

char *pmud_cpus_format(const struct cpus *set, char *buffer, size_t size)
{
        size_t used = 0;

        buffer[0] = '\0';
        for (int first = pmud_cpus_next(set, 0); first >= 0 && used < size;) {
                int last = first;

                while (pmud_cpus_has(set, last + 1))
                        last++;
                used += snprintf(buffer + used, size - used, "%s%d", used ? "," : "", first);
                if (last > first && used < size)
                        used += snprintf(buffer + used, size - used, "-%d", last);
                first = pmud_cpus_next(set, last + 1);
        }
        if (used < size)
                return buffer;

        /* Cut between two ranges, since half a number would name another CPU. */
        used = size > sizeof("...") ? size - sizeof("...") : 0;
        while (used > 0 && buffer[used - 1] != ',')
                used--;
        snprintf(buffer + used, size - used, "...");
        return buffer;
}

int pmud_cpus_get_affinity(struct cpus *set, pid_t tid)
{
        return sched_getaffinity(tid, sizeof(*set), (cpu_set_t *)set) < 0 ? -errno : 0;
}

int pmud_cpus_set_affinity(const struct cpus *set, pid_t tid)
{
        return sched_setaffinity(tid, sizeof(*set), (const cpu_set_t *)set) < 0 ? -errno : 0;
}

int pmud_cpus_pin(int cpu, pid_t tid)
{
        struct cpus one = { 0 };

        pmud_cpus_add(&one, cpu);
        return pmud_cpus_set_affinity(&one, tid);
}
