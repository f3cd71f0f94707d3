/* Requests, of which a few wait long: pmuctl explain -- ./serve */
#include <cinttypes>
#include <cstdio>
#include <pmud.hpp>
#include <poll.h>

static void handle(uint64_t number)
{
        PMUD_SCOPE("request");
        pmud_tag(number);
        if (number % 200 == 199)
                poll(nullptr, 0, 50);
}

int main()
{
        try {
                pmud::lease lease("page-faults");
                uint64_t faults = 0;

                for (uint64_t number = 0; number < 1000; number++)
                        handle(number);
                if (lease.read(0, faults) == 0)
                        std::printf("page faults: %" PRIu64 "\n", faults);
        } catch (const pmud::error &error) {
                std::fprintf(stderr, "%s\n", error.what());
                return 1;
        }
        return 0;
}
