/* The owning types of <pmud.hpp>, for cpp.sh: owners lease|feed|no-daemon */
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <pmud.hpp>
#include <sys/mman.h>

#define check(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

static_assert(!std::is_copy_constructible_v<pmud::lease> && !std::is_copy_assignable_v<pmud::feed>);
static_assert(std::is_nothrow_move_constructible_v<pmud::lease> &&
              std::is_nothrow_move_assignable_v<pmud::feed>);

[[noreturn]] static void fail(int line, const char *condition)
{
        std::fprintf(stderr, "line %d: not true: %s\n", line, condition);
        std::exit(1);
}

static pmud_options patient()
{
        pmud_options options = {};

        options.timeout_ms = 60000;
        return options;
}

static bool is_listed(uint64_t id)
{
        char command[128];

        std::snprintf(command, sizeof(command), "pmuctl list --json | jq -e 'any(.id == %llu)'",
                      static_cast<unsigned long long>(id));
        return std::system(command) == 0;
}

static void fault(unsigned pages)
{
        while (pages--)
                *static_cast<volatile char *>(
                        mmap(nullptr, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 1;
}

template <typename Owner> static void check_ownership(const char *events)
{
        Owner first(events, patient());
        uint64_t first_id = first.id(), second_id;
        pmud_counter counter;
        pmud::values values;
        {
                Owner second(events, patient());

                second_id = second.id();
                check(is_listed(first_id) && is_listed(second_id));
                second = std::move(first);
                check(second.id() == first_id && is_listed(first_id) && !is_listed(second_id));

                Owner third(second.release());
                check(third && !second && third.read(values) >= 0 && third.counters() == 1);
                check(third.describe(0, counter) == 0 && std::strcmp(counter.name, events) == 0);
                check(second.read(values) == -EBADF && second.describe(0, counter) == -EBADF);
                check(second.id() == 0 && second.counters() == 0);
        }
        check(!is_listed(first_id));
}

static void check_lease()
{
        pmud::lease lease("ticks,page-faults", patient());
        pmud::values before, after;
        uint64_t value;

        check(lease.read(before) == 0);
        {
                pmud::span span(lease.region("work"));
                fault(100);
        }
        check(lease.read(after) == 0 && after[1] - before[1] >= 100);
        check(std::system("pmuctl regions --json | jq -e 'any(.region == \"work\" and .count == 1)'") == 0);

        uint64_t epoch = lease.epoch();
        check(lease.stop() == 0 && lease.write(1, 7) == 0 && lease.epoch() > epoch);
        check(lease.read(1, value) >= 0 && value == 7 && lease.start() == 0 && lease.recover() == 0);
        try {
                lease.region("");
                check(false);
        } catch (const pmud::error &error) {
                check(error.code() == -EINVAL);
        }
        lease.close();
        check(lease.read(0, value) == -EBADF && lease.stop() == -EBADF && lease.epoch() == 0);
        check_ownership<pmud::lease>("page-faults");
}

static void check_feed()
{
        pmud::feed feed("msr/tsc/", patient());
        pmud::values values;
        pmud_error failure;
        uint64_t time_ns = 0;

        check(feed.refresh() == 0 && feed.read(values, &time_ns) >= 0 && values[0] > 0 && time_ns > 0);
        check(feed.domains() > 0);
        feed.close();
        check(feed.refresh(&failure) == -EBADF && std::strstr(failure.message, "closed"));
        check_ownership<pmud::feed>("msr/tsc/");
}

static void check_no_daemon()
{
        pmud_error failure;

        check(!pmud::feed("mem-read", failure) && std::strstr(failure.message, "pmud is not running"));
        try {
                pmud::lease lease("ticks");
                check(false);
        } catch (const pmud::error &error) {
                check(std::strcmp(error.what(), failure.message) == 0 && error.code() == failure.code);
                check(std::strcmp(error.reason(), failure.reason) == 0);
        }
}

int main(int argc, char **argv)
{
        check(argc == 2);
        try {
                if (std::strcmp(argv[1], "lease") == 0)
                        check_lease();
                else if (std::strcmp(argv[1], "feed") == 0)
                        check_feed();
                else
                        check_no_daemon();
        } catch (const pmud::error &error) {
                fail(__LINE__, error.what());
        }
        return 0;
}
