#include <sys/resource.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "base/array.h"
#include "daemon/host/loan.h"
#include "daemon/host/perf.h"
#include "daemon/host/thread.h"

bool loans_work(void)
{
        return perf_kernel_is_before(6, 13) && !pmud_arch_traits(pmud_arch.method)->closes_with_mapping;
}

bool loan_is_affordable(size_t n_pages)
{
        struct rlimit limit;
        long charged_kib;

        if (getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || thread_status(getpid(), "VmPin", &charged_kib) < 0)
                return false;

        /* To the kernel, no limit is the largest unsigned long, which a 32-bit daemon can reach. */
        uint64_t most = limit.rlim_cur < SIZE_MAX ? limit.rlim_cur : SIZE_MAX;
        return (uint64_t)charged_kib * 1024 + (uint64_t)n_pages * getpagesize() <= most / 2;
}

int loan_add(struct loan *loan, int counter, size_t n_pages)
{
        struct page *page = APPEND(loan->pages, loan->count);

        if (!page)
                return -ENOMEM;
        *page = (struct page){ 0 };
        return page_map(page, counter, n_pages * getpagesize(), false, NULL);
}

void loan_end(struct loan *loan)
{
        while (loan->count > 0)
                page_unmap(&loan->pages[--loan->count]);
        free(take_pointer(&loan->pages));
}
