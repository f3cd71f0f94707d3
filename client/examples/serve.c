/* Requests, of which a few wait long: pmuctl explain -- ./serve */
#include <pmud.h>
#include <poll.h>

static void handle(uint64_t number)
{
        PMUD_SCOPE("request");
        pmud_tag(number);
        if (number % 200 == 199)
                poll(NULL, 0, 50);
}

int main(void)
{
        for (uint64_t number = 0; number < 1000; number++)
                handle(number);
        return 0;
}
