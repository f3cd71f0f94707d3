#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/harness/harness.h"
#include "tests/model/arch.h"
#include "tests/model/kernel.h"
#include "tests/model/trap.h"

#define FIXED_INDEX(n) ((1U << 30 | (n)) + 1)
#define N_FIXED 2
#define SKID 1000 /* units of work between an overflow and its interrupt */

struct event {
        int fd;
        struct perf_event_mmap_page *page;
        unsigned kind, rate;
        int fixed; /* the fixed counter that suits it, or -1 */
        int place; /* in `registers`, while its group runs */
        uint64_t count;
        uint64_t start; /* what the register held at the last update */
        int64_t left;   /* of the period */
        uint64_t truth; /* the count of a kernel that misses no wrap */
};

struct group {
        bool enabled, in_error, running;
        uint64_t time_enabled, time_running;
};

struct model_counts model;

static struct model_pmu pmus[MODEL_KINDS];
static struct group groups[MODEL_KINDS];
static bool taken[MODEL_KINDS], forbidden;
static struct event events[MODEL_KINDS * PMUD_MAX_EVENTS];
static unsigned n_pmus, n_events, here;
static uint64_t registers[N_FIXED + MODEL_REGISTERS];

#define for_each_event(event, of_kind)                                         \
        for (struct event *event = events; event < events + n_events; event++) \
                if (event->kind == (of_kind))

static uint64_t range_mask(void)
{
        return UINT64_MAX >> (64 - pmus[here].width);
}

static void write_page(const struct event *event)
{
        const struct group *group = &groups[event->kind];
        struct perf_event_mmap_page *page = event->page;

        page->lock += 2;
        page->index = 0;
        page->offset = (int64_t)event->count;
        if (group->running) {
                page->index = event->place < N_FIXED ? FIXED_INDEX(event->place)
                                                     : ARCH_FIRST_INDEX + event->place - N_FIXED;
                page->offset = (int64_t)(event->count - event->start);
        }
        page->cap_user_rdpmc = 1;
        page->pmc_width = pmus[event->kind].width;
        page->time_enabled = group->time_enabled;
        page->time_running = group->time_running;
}

/* The register is all that the kernel sees, so a whole range between two updates is lost. */
static void update(struct event *event)
{
        uint64_t delta = (registers[event->place] - event->start) & range_mask();

        event->start = registers[event->place];
        event->count += delta;
        event->left -= (int64_t)delta;
        for (; event->truth > event->count; event->truth -= range_mask() + 1)
                model.wraps_lost++;
}

/* A counter starts at minus what is left of its period, which is half its range. */
static void program(struct event *event)
{
        int64_t period = (int64_t)(range_mask() >> 1);

        if (event->left <= -period)
                event->left = period;
        else if (event->left <= 0)
                event->left += period;
        event->start = -(uint64_t)event->left;
        registers[event->place] = event->start & range_mask();
        write_page(event);
}

static void schedule_out(void)
{
        if (!groups[here].running)
                return;

        model.switches++;
        groups[here].running = false;
        for_each_event(event, here) {
                update(event);
                write_page(event);
        }
        /* Others use the registers meanwhile. */
        for (size_t i = 0; i < ARRAY_SIZE(registers); i++)
                registers[i] = (UINT64_C(0x9e3779b97f4a7c15) * (model.switches + i)) & range_mask();
}

static unsigned switches_in_place;
static bool keeps_registers;

static void schedule_in(void)
{
        struct group *group = &groups[here];
        unsigned next = keeps_registers ? 0 : model.switches - switches_in_place,
                 fixed_free = pmus[here].fixed && next % 2 ? ~0U : 0;

        if (!group->enabled || group->in_error || group->running)
                return;

        group->in_error = taken[here];
        group->running = !taken[here];
        for_each_event(event, here) {
                if (!group->running)
                        break;
                if (event->fixed >= 0 && (fixed_free & 1U << event->fixed)) {
                        fixed_free &= ~(1U << event->fixed);
                        event->place = event->fixed;
                } else
                        event->place = (int)(N_FIXED + next++ % pmus[here].counters);
                program(event);
        }
}

static void pass_time(uint64_t time)
{
        for (struct group *group = groups; group < groups + n_pmus; group++) {
                group->time_enabled += group->enabled && !group->in_error ? time : 0;
                group->time_running += group->running ? time : 0;
        }
}

/* How much work may be done before the next overflow interrupt arrives. */
static uint64_t until_interrupt(const struct event *event)
{
        uint64_t raw = registers[event->place], mask = range_mask();

        if (pmus[here].no_interrupt)
                return UINT64_MAX;
        if (raw > mask >> 1)
                return (mask - raw) / event->rate + 1 + SKID;
        return raw / event->rate < SKID ? SKID - raw / event->rate : 0;
}

void model_work(uint64_t units)
{
        pass_time(units);
        if (!groups[here].running)
                return;

        for_each_event(event, here)
                for (uint64_t left = units; left > 0;) {
                        uint64_t room = until_interrupt(event), part = left < room ? left : room;

                        registers[event->place] =
                                (registers[event->place] + part * event->rate) & range_mask();
                        event->truth += part * event->rate;
                        left -= part;
                        if (part == room) {
                                update(event);
                                program(event);
                        }
                }
}

void model_migrate(unsigned kind)
{
        schedule_out();
        here = kind;
        schedule_in();
}

void model_reschedule(void)
{
        model_migrate(here);
}

void model_switch_in_place(void)
{
        unsigned before = model.switches;

        schedule_out();
        switches_in_place += model.switches - before;
        schedule_in();
}

void model_keep_registers(void)
{
        keeps_registers = true;
}

void model_take(unsigned kind, bool is_taken)
{
        taken[kind] = is_taken;
        if (kind == here)
                model_reschedule();
}

void model_allow(bool allowed)
{
        forbidden = !allowed;
}

struct perf_event_mmap_page *model_page(unsigned event)
{
        return events[event].page;
}

bool model_register(uint32_t index, uint64_t *value)
{
        uint32_t general = index - ARCH_FIRST_INDEX, fixed = index - FIXED_INDEX(0);

        model.register_reads++;
        if (forbidden || !(general < pmus[here].counters || (pmus[here].fixed && fixed < N_FIXED)))
                return false;
        *value = registers[fixed < N_FIXED ? fixed : N_FIXED + general];
        return true;
}

void model_boot(const struct model_pmu *given, unsigned count)
{
        trap_probe();
        for (n_pmus = 0; n_pmus < count; n_pmus++)
                pmus[n_pmus] = given[n_pmus];
}

int model_open(const struct perf_event_attr *attr, unsigned kind, unsigned rate)
{
        bool generic = attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
        struct event *event = &events[n_events++];

        /* A generic event that names no PMU goes to the first, and a group cannot span two. */
        check_equal(generic ? (attr->config >> 32 ?: pmus[0].type) : attr->type, pmus[kind].type);
        check(!pmus[kind].no_interrupt || !(attr->exclude_user || attr->exclude_kernel || attr->exclude_hv));
        check_equal(attr->read_format, PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);

        *event =
                (struct event){ memfd_create("event", MFD_CLOEXEC), .kind = kind, .rate = rate, .fixed = -1 };
        if (attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config <= PERF_COUNT_HW_INSTRUCTIONS)
                event->fixed = (uint32_t)attr->config == PERF_COUNT_HW_CPU_CYCLES;
        check_call(ftruncate(event->fd, getpagesize()));
        event->page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, event->fd, 0);
        check(event->page != MAP_FAILED);
        write_page(event);
        return event->fd;
}

static struct event *enter_kernel(int fd)
{
        model.system_calls++;
        pass_time(1);
        for (struct event *event = events; event < events + n_events; event++)
                if (event->fd == fd)
                        return event;
        fail("fd %d is no event", fd);
}

int __wrap_ioctl(int fd, unsigned long request, unsigned long flags);
long __wrap_syscall(long number, long a, long b, long c, long d);
long __real_syscall(long number, ...);

int __wrap_ioctl(int fd, unsigned long request, unsigned long flags)
{
        unsigned kind = enter_kernel(fd)->kind;

        if (request == PERF_EVENT_IOC_ID)
                return 0;
        check(request == PERF_EVENT_IOC_ENABLE || request == PERF_EVENT_IOC_DISABLE);
        check_equal((uint32_t)flags, PERF_IOC_FLAG_GROUP);
        if (request == PERF_EVENT_IOC_DISABLE && kind == here)
                schedule_out();
        groups[kind].enabled = request == PERF_EVENT_IOC_ENABLE;
        groups[kind].in_error = false;
        schedule_in();
        return 0;
}

/* A read brings the count up to date and leaves the page alone. */
long __wrap_syscall(long number, long a, long b, long c, long d)
{
        if (number != SYS_read)
                return __real_syscall(number, a, b, c, d);

        struct event *event = enter_kernel((int)a);
        const struct group *group = &groups[event->kind];
        uint64_t *reading = (uint64_t *)b;

        if (group->running)
                update(event);
        reading[0] = event->count;
        reading[1] = group->time_enabled;
        reading[2] = group->time_running;
        return 3 * sizeof(*reading);
}
