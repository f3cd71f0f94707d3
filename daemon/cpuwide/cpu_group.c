#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "daemon/cpuwide/cpu_group.h"
#include "daemon/kernel/perf.h"

/* The tick also limits how much of its count a task that changes its cgroup can take along to the new one. */
#define TICK_NS (100 * NS_PER_MS)
/* A single tick by PERF_EVENT_IOC_REFRESH would be neater, but hangs some kernels of 6.16 and 6.17. */
#define FAST_TICK_NS (NS_PER_MS / 2)
#define RECORD_MAX (PATH_MAX + 64)

static struct perf_event_attr sampling_attr(uint64_t config, uint64_t period)
{
        return (struct perf_event_attr){
                .size = sizeof(struct perf_event_attr),
                .type = PERF_TYPE_SOFTWARE,
                .config = config,
                .sample_period = period,
                .sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_CGROUP,
                .watermark = 1,
                .wakeup_watermark = CGROUP_RING_BYTES / 4,
                .cgroup = config == PERF_COUNT_SW_CGROUP_SWITCHES, /* records of new cgroups */
                /* A CPU-wide event gets those only if it has some such flag too. This one adds no records. */
                .comm_exec = 1,
        };
}

/*
 * The first event is the group's leader. It is a hardware event if there is any, since before Linux 6.2 the
 * kernel sleeps when a software leader gets its first hardware sibling.
 */
static int add_event(struct cpu_group *group, struct perf_event_attr attr)
{
        attr.read_format = PERF_FORMAT_GROUP;
        attr.pinned = attr.disabled = group->n_fds == 0;

        int fd = perf_open(&attr, -1, group->cpu, group->n_fds > 0 ? group->fds[0] : -1);
        if (fd < 0)
                return fd == -ENOSPC ? -EBUSY : fd;
        group->fds[group->n_fds++] = fd;
        return 0;
}

static int on_records(sd_event_source *source, int fd, uint32_t events, void *group)
{
        cpu_group_drain(group);
        if (events & (EPOLLHUP | EPOLLERR))
                sd_event_source_set_enabled(source, SD_EVENT_OFF);
        return 0;
}

int cpu_group_open(struct cpu_group *group, sd_event *loop)
{
        unsigned n = group->split.n_counters;
        int r = 0;

        for (unsigned i = 0; r == 0 && i < n; i++)
                r = add_event(group, encoding_attr(&group->events[i]));
        if (r < 0 || (r = add_event(group, sampling_attr(PERF_COUNT_SW_CGROUP_SWITCHES, 1))) < 0 ||
            (r = add_event(group, sampling_attr(PERF_COUNT_SW_CPU_CLOCK, TICK_NS))) < 0)
                return r;

        void *ring = mmap(NULL, getpagesize() + CGROUP_RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
                          group->fds[n], 0);
        if (ring == MAP_FAILED)
                return errno == EPERM ? -ENOMEM : -errno;
        group->ring = ring;
        /* The leader takes no samples, but from Linux 6.16 only its ring is told of throttling. */
        if ((n > 0 && ioctl(group->fds[0], PERF_EVENT_IOC_SET_OUTPUT, group->fds[n]) < 0) ||
            ioctl(group->fds[n + 1], PERF_EVENT_IOC_SET_OUTPUT, group->fds[n]) < 0 ||
            ioctl(group->fds[0], PERF_EVENT_IOC_ID, &group->split.leader_id) < 0 ||
            ioctl(group->fds[0], PERF_EVENT_IOC_ENABLE, 0) < 0)
                return -errno;

        /* A pinned group that found no room opens all the same, and then reads as nothing. */
        uint64_t values[1 + GROUP_MAX];
        if (read(group->fds[0], values, sizeof(values)) <= 0) {
                while (group->n_fds > 0)
                        close(group->fds[--group->n_fds]);
                return -EBUSY;
        }
        return MIN(sd_event_add_io(loop, &group->source, group->fds[n], EPOLLIN, on_records, group), 0);
}

void cpu_group_free(struct cpu_group *group)
{
        if (!group)
                return;
        sd_event_source_disable_unref(group->source);
        if (group->ring)
                munmap(group->ring, getpagesize() + CGROUP_RING_BYTES);
        while (group->n_fds > 0)
                close(group->fds[--group->n_fds]);
        for (unsigned i = 0; i < PMUD_MAX_EVENTS; i++)
                ledger_leave_feed(&group->claims[i]);
        free(group);
}

void cpu_group_drain(struct cpu_group *group)
{
        const char *data = (const char *)group->ring + getpagesize();
        uint64_t head = __atomic_load_n(&group->ring->data_head, __ATOMIC_ACQUIRE);
        uint64_t joined[RECORD_MAX / sizeof(uint64_t)];

        for (uint64_t tail = group->ring->data_tail; tail != head;) {
                size_t at = tail % CGROUP_RING_BYTES, room = CGROUP_RING_BYTES - at;
                const struct perf_event_header *record = (const void *)(data + at);
                size_t size = record->size;

                if (size < sizeof(*record) || size > head - tail || size > sizeof(joined)) {
                        group->split.missed_records = true;
                        break;
                }
                if (size > room) {
                        memcpy(joined, record, room);
                        memcpy((char *)joined + room, data, size - room);
                        record = (const void *)joined;
                }
                split_take(&group->split, record, group->totals);
                tail += size;
        }
        __atomic_store_n(&group->ring->data_tail, head, __ATOMIC_RELEASE);
}

void cpu_group_tick_fast(struct cpu_group *group, bool on)
{
        if (group->ticks_fast != on)
                ioctl(group->fds[group->n_fds - 1], PERF_EVENT_IOC_PERIOD,
                      &(uint64_t){ on ? FAST_TICK_NS : TICK_NS });
        group->ticks_fast = on;
}

bool cpu_group_is_running(struct cpu_group *group)
{
        uint64_t values[1 + GROUP_MAX], before = group->checked_ns;

        /* A group that was pushed out reads as nothing, and one whose CPU went offline has been taken apart.
         */
        if (read(group->fds[0], values, sizeof(values)) != (ssize_t)((1 + group->n_fds) * sizeof(*values)))
                return false;
        group->checked_ns = values[group->n_fds];
        return group->checked_ns > before;
}
