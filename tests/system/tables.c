#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/system/tables.h"

struct recorder_entry *tables[RECORDER_TABLES];
unsigned n_tables;

/* Some kernels now and then run no hook at a thread's return to its CPU. The next return mends the totals.
 * Misses come in bursts. */
#define MISSES_MAX 1000

static void await_noted_return(volatile struct recorder_entry *entry)
{
        for (unsigned tries = 0; entry->pending.left_ns > entry->back_ns; tries++, leave_cpu())
                check_range(tries, 0, MISSES_MAX);
}

void need_recorder(void)
{
        if (!daemon_status()->recorder)
                skip(daemon_status()->recorder_note);
}

void start_recorder_after(void (*prepare)(void))
{
        spawn_instance("recorder = yes\n", prepare);
        await_instance();
        need_recorder();
}

void start_recorder(void)
{
        start_recorder_after(NULL);
}

void await_spares(void)
{
        check_soon(count_fds(daemon_pid, "bpf-map") > 64);
}

void send_table_request(int socket, unsigned number)
{
        Pmud__Wire__Request request = *wire_status_request();
        Pmud__Wire__Table table = PMUD__WIRE__TABLE__INIT;

        table.has_number = true;
        table.number = number;
        request.body_case = PMUD__WIRE__REQUEST__BODY_TABLE;
        request.table = &table;
        wire_send(socket, &request, -1);
}

int ask_for_table(unsigned number)
{
        CLEANUP(closep) int socket = wire_connect();

        for (;;) {
                CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

                send_table_request(socket, number);
                const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
                check(reply && !reply->error);
                if (!reply->has_retry_ms)
                        return reply->table ? take_fd(&frame.fds[0]) : -1;
                sleep_ms(reply->retry_ms);
        }
}

void map_table(int fd)
{
        tables[n_tables] = mmap(NULL, TABLE_SIZE(n_tables), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        check(tables[n_tables++] != MAP_FAILED);
}

bool add_table(void)
{
        CLEANUP(closep) int fd = ask_for_table(n_tables);

        if (fd >= 0)
                map_table(fd);
        return fd >= 0;
}

volatile struct recorder_entry *entry_of(uint32_t tid)
{
        for (unsigned number = 0; number < n_tables; number++)
                for (unsigned probe = 0; probe < RECORDER_PROBES; probe++)
                        if (tables[number][(tid + probe) % RECORDER_ENTRIES(number)].tid == tid)
                                return &tables[number][(tid + probe) % RECORDER_ENTRIES(number)];
        return NULL;
}

volatile struct recorder_entry *own_entry(void)
{
        leave_cpu();
        for (unsigned tries = 0; tries < MISSES_MAX && !entry_of(gettid()); tries++)
                leave_cpu();
        check(entry_of(gettid()));
        return entry_of(gettid());
}

volatile struct recorder_entry *get_recorded(void)
{
        n_tables = 0;
        check(add_table());
        return own_entry();
}

void check_counts(volatile struct recorder_entry *entry)
{
        char *pages = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct rusage usage = { 0 };
        uint64_t switches, faults;
        uint32_t sequence;

        sleep_ms(1);
        memset(pages, 1, 1 << 20);
        do {
                sequence = entry->sequence;
                await_noted_return(entry);
                faults = entry->faults;
                switches = entry->switches;
                getrusage(RUSAGE_THREAD, &usage);
        } while (sequence != entry->sequence || faults != entry->faults);
        check_equal(switches, usage.ru_nvcsw + usage.ru_nivcsw);
        check_equal(faults, usage.ru_minflt + usage.ru_majflt);
}

void count_rightly(void *unused)
{
        check_counts(get_recorded());
}
