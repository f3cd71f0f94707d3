#include <sys/resource.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "base/array.h"
#include "daemon/kernel/perf.h"
#include "daemon/kernel/process.h"

bool premaps_work(void)
{
        return perf_kernel_is_before(6, 13) && !pmud_arch_traits(pmud_arch.method)->closes_with_mapping;
}

bool premap_is_affordable(size_t n_pages)
{
        struct rlimit limit;
        long charged_kib;

        if (getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || thread_status(getpid(), "VmPin", &charged_kib) < 0)
                return false;

        /* To the kernel, no limit is the largest unsigned long, which a 32-bit daemon can reach. */
        uint64_t most = limit.rlim_cur < SIZE_MAX ? limit.rlim_cur : SIZE_MAX;
        return (uint64_t)charged_kib * 1024 + (uint64_t)n_pages * getpagesize() <= most / 2;
}

int premap_add(struct premap *premap, int counter, size_t n_pages)
{
        struct page *page = APPEND(premap->pages, premap->count);

        if (!page)
                return -ENOMEM;
        *page = (struct page){ 0 };
        return page_map(page, counter, n_pages * getpagesize(), false, NULL);
}

void premap_end(struct premap *premap)
{
        while (premap->count > 0)
                page_unmap(&premap->pages[--premap->count]);
        free(take_pointer(&premap->pages));
}
