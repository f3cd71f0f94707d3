#include "client/pmuctl/sources/details.h"
#include "base/text.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/verb.h"

static const struct {
        unsigned level; /* how often -d is given */
        const char *name;
} details[] = {
        { 1, "L1-dcache-loads" },  { 1, "L1-dcache-load-misses" }, { 1, "LLC-loads" },
        { 1, "LLC-load-misses" },  { 2, "L1-icache-loads" },       { 2, "L1-icache-load-misses" },
        { 2, "dTLB-loads" },       { 2, "dTLB-load-misses" },      { 2, "iTLB-loads" },
        { 2, "iTLB-load-misses" }, { 3, "L1-dcache-prefetches" },  { 3, "L1-dcache-prefetch-misses" },
};

int details_choose(const struct options *options, char list[EVENT_LIST_MAX + 1], struct pmud_error *error)
{
        char lacking[512] = "";

        list[0] = '\0';
        for (size_t i = 0; i < ARRAY_SIZE(details) && details[i].level <= options->detail; i++) {
                /* Only the kernel knows which of them its driver has. Any other refusal comes again later. */
                int r = ask_check(options, details[i].name, 0, error);

                if (r == -ECONNREFUSED || r == -ETIMEDOUT)
                        return r;
                if (r == -EOPNOTSUPP || r == -ENOENT)
                        pmud_text_join(lacking, sizeof(lacking), ", ", "%s", details[i].name);
                else
                        pmud_text_join(list, EVENT_LIST_MAX + 1, ",", "%s", details[i].name);
        }
        if (lacking[0])
                say("-d leaves out what this machine does not count: %s", lacking);
        return 0;
}
