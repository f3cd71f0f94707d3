libpmud(3)

# NAME

libpmud - read hardware performance counters without a system call

# SYNOPSIS

```
#include <pmud.h>

cc program.c $(pkg-config --cflags --libs pmud)
```

# DESCRIPTION

libpmud gets counters from *pmud*(8). A _scope_ is a line that measures the rest of
its block. A _lease_ is a set of counters that one thread holds. A _span_ is one
measured run of some code, and a _region_ collects the spans of one name, with a
histogram for each counter. A _feed_ is a set of counters of a socket or a CPU,
which the daemon samples.

Calls that return *int* fail with a negative errno. Reading, writing, stopping
and starting a lease, and opening, beginning and ending its regions, belong to
the thread that opened it. All else works from any thread, also after the owner
has ended. A close must not race with any other use of the handle. In a forked
child, reads fail and a close frees only the child's copy.

The library never prints, exits, forks or starts a thread, and installs no
signal handler but the guard. The header is for C11 and C++17. Each inline
function is also an exported symbol, for other languages. For C++17,
*<pmud.hpp>* adds the owning types *pmud::lease* and *pmud::feed*, and CMake finds
the library with *find_package(pmud)*.

# INSIDE A PROGRAM

Threads
	A begin or an end on a thread other than the owner counts as a dropped span, and
	the owner's open span is not recorded. No open or close is a cancellation point.

The end of a thread
	The owner keeps its leases through two rounds of key destructors. Then their
	file descriptors and counters are released. The handles and their regions stay,
	to be summarised, until *pmud_lease_close*.

Signals
	A handler may read, begin and end. Where it interrupts the library's work on
	the same lease, a read fails with *-EBUSY* and a span is dropped. Where it
	enters a region whose span is open, one of the two spans is dropped. It must
	not unblock its own signal before such a call, or switch stacks.

	A handler may leave those calls by *siglongjmp*(3). The next call takes over,
	and may report a gap. If a signal with a handler is blocked then, or a handler
	has *SA_NODEFER*, that takes a call from no deeper in the stack than the one
	that was left. The span of an end that was left is recorded or not; if the
	jump came between two neighbouring stores, a sum has one value too many.

File descriptors
	A program may close the library's descriptors and reuse their numbers, though
	not during a call. The library checks each before it uses or closes it, a
	counter's with *ioctl*(2), which a seccomp filter must therefore allow
	wherever a counter is read by *read*(2). A lease that needs a closed one fails
	with *-EBADF*. A feed ends with the connection. The library keeps no descriptor
	below 3.

Limits
	No resource limit makes the library end the program. An open fails with a
	message instead.

Sanitizers
	A program that is built with MemorySanitizer can use the library as it is
	installed, but must call *pmud_read*, *pmud_read_one*, *pmud_read_ordered* and
	*pmud_feed_read* by name, not through a pointer.

Plugins
	*dlclose*(3) unloads neither libpmud.so nor a plugin with the leases of
	libpmud.a in it, since threads and the kernel keep pointers into that code.

# SCOPES AND SPANS

```
void pmud_tag(uint64_t tag);
void pmud_scope_begin(struct pmud_scope *scope, const char *name);
void pmud_scope_end(struct pmud_scope *scope);
void pmud_span_begin(struct pmud_span *span, const char *name);
void pmud_span_pause(struct pmud_span *span);
void pmud_span_resume(struct pmud_span *span);
void pmud_span_end(struct pmud_span *span);
void pmud_span_only_ticks(struct pmud_span *span);
void pmud_span_cancel(struct pmud_span *span);
void pmud_collection_begin(void);
void pmud_collection_end(void);
```

*PMUD_SCOPE(*_name_*)* measures from there to the end of its block, and
*pmud_scope_begin* and *pmud_scope_end* do the same for other languages. Scopes
nest and recurse. A process may use *PMUD_MAX_SCOPES* (1024) names, and a name that
is not a constant is looked up each time. A jump into a scope does not compile. A
scope may run in a *pthread_atfork*(3) handler, in a key destructor and in the
program's own *malloc*(3). One that was begun before a *fork*(2) is recorded by the
parent alone.

A *PMUD_SCOPE* that is left by *longjmp*(3) is counted as dropped when the next
scope of its name begins at the same place on the stack, or else when its thread
ends or calls *exit*(3). It is not counted if it was begun by *pmud_scope_begin*, or
in a process whose scopes have changed threads. Coroutines that take turns on one
stack, by copying it, put their scopes at the same place. One of those may be counted
as dropped and also be recorded, so use *pmud_span_begin* there.

When a thread ends, the process's next new thread writes on in its regions. So a
process has regions for as many threads as it ever had at once, and no span leaves
the totals.

Scopes belong to the process. They record *ticks* from the first span on, and a
daemon shows them whenever it starts. With *auto*, the process's first scope waits
at most 1 ms for a table of the daemon's recorder, and a forked child's does not
wait. With the table, every thread has *task-clock*, *context-switches*,
*page-faults* and *interrupts* from its first span, and no perf event.

A thread that has lived 100 ms and run 16 spans gets what it lacks when the daemon
invites it: a table; *cycles* and *instructions*, for as long as they cost it about
1% or less; or, without the recorder, a lease of all the events. With another
list, or with *PMUD_TIMEOUT_MS*, a thread waits for its events at its first scope.
In a command of *pmuctl explain*, a process's first scope also waits up to 250 ms
until its stacks are taken. If the recorder stops, open spans are dropped, and
threads go on with *ticks*.

A span has only its *ticks* if its thread got counters during it, if its pieces ran
on threads with different counters, or if the kernel did not tell the recorder that
the thread was back on its CPU. Beside the events of a list, a span reads two to
four values; a list that leaves no room for those among 16 is served without the
recorder. A scope has late starts only with at most eight events that include
*ticks* and *task-clock*, or six that do not.

After its first scope, a thread makes a system call only while it is invited, and
the daemon invites no thread that has a new seccomp filter. An invitation is valid
for 5 ms, or up to 100 ms for a thread that runs few spans. A filter that is
installed in just that gap is not seen. A filter that the process had at its first
scope must allow the library's calls, or fail them with an error. A named event that
only *read*(2) can read is read so in each span.

Scopes keep at most two file descriptors in a process, and one more in each thread
for each named event that is read by *read*(2). They map 68 MiB at first, and about
4 MiB for each thread; in a 32-bit program 16 MiB and 512 KiB, and under a limit
about a sixteenth of it. Only the pages that they touch take memory: for each name in
each thread about 8 KiB, or 12 to 16 KiB with *cycles* and *instructions* or with
many places. A later
*mlockall*(2) locks all of that. If it comes first, they map 2 MiB, and 1 MiB for
each thread.

A *struct pmud_span* holds the open span of a task that gives up its thread. Pause it before
that, and resume it on any thread. Its counts are the sums of its pieces, and its
*ticks* run from begin to end. It may be moved in memory. A scope, or a span that
is not paused, is dropped if it ends on another thread. If the task may give up
its thread without a pause, call *pmud_span_only_ticks*: the span then keeps its
length, and its other counts are unknown.

A slow span, of an explicit region too, is kept with the _tag_ that its thread
last gave to *pmud_tag*, and *pmuctl explain* shows it.

A language's runtime calls *pmud_collection_begin* and *pmud_collection_end* around
each garbage collection, on the thread that collects. *pmuctl explain* then names
the collections of a slow span as a place, but for those while it was paused. The
calls do not nest, and make no system call. No stacks are taken between them.

None of these calls fails, or may run in a signal handler, but for *pmud_tag*.
A span that cannot be recorded is counted, and *pmuctl check --pid* says why.
With *-DPMUD_DISABLE* they do nothing, and need no library.

These variables, and *PMUD_SOCKET*, are read when the library is loaded, and again
at the process's first scope. A program that clears its environment in between keeps
their values. A setuid program ignores them.

*PMUD_EVENTS*
	The events of scopes and spans; *auto* by default.

*PMUD_LABEL*
	Their label; the program's name by default.

*PMUD_TIMEOUT_MS*
	How long a thread's first scope waits for each answer of the daemon's. By default
	that is 85, and with *auto* there is only the wait of 1 ms for the table.

# LEASES

```
int pmud_lease_open(struct pmud_lease **ret, const char *events,
        const struct pmud_options *options,
        struct pmud_error *error);
void pmud_lease_close(struct pmud_lease *lease);
```

*pmud_lease_open* leases up to *PMUD_MAX_EVENTS* (16) _events_, such as
"cycles,cache-misses", for the calling thread, and starts them from 0. It gets
all or none, and sets _\*ret_ to NULL on failure. _options_ and _error_ may be
NULL. Events count user mode unless they end in *:k* or *:uk*; *pmuctl events*
lists their names. *ticks* is an event on every machine. The name of a metric,
such as *ipc* or *topdown*, stands for those of its events that the list lacks.

*pmud_lease_close* closes the lease's regions too. NULL does nothing.

```
int pmud_read(struct pmud_lease *lease, uint64_t *values);
int pmud_read_one(struct pmud_lease *lease, unsigned counter,
        uint64_t *value);
int pmud_read_ordered(struct pmud_lease *lease, uint64_t *values);
uint64_t pmud_lease_epoch(const struct pmud_lease *lease);
```

*pmud_read* stores one value for each event, in the order asked.
*pmud_read_ordered* does so between two fences, for spans of a few instructions.
A read of inline counters that returns 0 makes no system call, takes no lock and
allocates nothing. After a negative result the values mean nothing.

*0*
	Exact, and counted without a gap since the previous read.

*PMUD_GAP*
	Valid from here on, but counting had a gap since the previous read. This is
	said once for each counter.

*-EBUSY*
	The counters are taken from the lease at this moment. Reads try to win them
	back at most once in 100 ms, and never wait for the daemon.

*-ECANCELED*
	The lease was revoked.

*-EBADF*
	The program has closed the lease's file descriptors. Close the lease, and open
	another.

*-EPERM*
	The caller is another thread, or a forked child.

The epoch rises at each gap, write and stop. The difference of two values means
something only within one epoch.

```
int pmud_write(struct pmud_lease *lease, unsigned counter,
        uint64_t value);
int pmud_stop(struct pmud_lease *lease);
int pmud_start(struct pmud_lease *lease);
int pmud_lease_recover(struct pmud_lease *lease);
```

*pmud_write* makes a counter go on from _value_. Between *pmud_stop* and
*pmud_start* the values hold still, and the counters stay reserved.
*pmud_lease_recover* tries at once to win lost counters back, and returns 0 if
they count.

```
bool pmud_lease_is_inline(const struct pmud_lease *lease);
uint64_t pmud_lease_id(const struct pmud_lease *lease);
unsigned pmud_lease_counters(const struct pmud_lease *lease);
int pmud_lease_describe(const struct pmud_lease *lease,
        unsigned counter, struct pmud_counter *ret);
```

A lease is inline if none of its counters needs *read*(2). Its id is the one that
*pmuctl list* shows. Before *pmud_lease_describe*, set _ret->size_ to
*sizeof(struct pmud_counter)*. It fills in _name_, _pmu_, _method_, _scale_,
_unit_ (of the value times _scale_), _type_, _config_, and whether the counter
counts _user_ and _kernel_ mode. The strings live as long as the lease. The struct
may grow at its end: the library writes no more than _size_ bytes, and sets _size_
to how many it wrote. A _size_ of 0 stands for the fields up to _snapshot_.

# OPTIONS

In *struct pmud_options*, zero means the default.

_size_
	*sizeof(struct pmud_options)*. The struct may grow at its end, and the library
	reads no more than _size_ bytes. 0 stands for the fields up to _cpus_.
	A field that the library does not know must be 0.

_label_
	What *pmuctl*(1) calls the holder, in up to *PMUD_MAX_NAME* (127) bytes. The
	default is the program's name.

_socket_
	The daemon's socket. The default is *$PMUD_SOCKET*, which a setuid program
	ignores, or else _/run/pmud/pmud.sock_.

_timeout_ms_
	How long to wait for the daemon; 2000 by default. The threads of a process take
	turns. The time starts afresh whenever the daemon answers one of them, and
	again when the next request is sent.

_interval_ms_
	For a feed, the time between samples; 100 by default.

_cpus_
	For a feed, a list such as "0-3"; all CPUs by default.

_flags_ is a sum of these:

*PMUD_REQUIRE_INLINE*
	Fail with *-EOPNOTSUPP* rather than serve a counter by *read*(2). In a virtual
	machine a read with no system call may still trap to the hypervisor, and cannot
	tell that the host has stopped the counter. *pmuctl check* shows the cost.

*PMUD_NO_INLINE*
	Serve every counter by *read*(2), as under *valgrind*(1).

*PMUD_PIN*
	Pin the thread to the CPU that it is on.

*PMUD_GUARD*, *PMUD_NO_GUARD*
	Install the guard, or do not. It is a handler for *SIGILL* (*SIGSEGV* on
	x86-64) that survives a counter being switched off in mid-read, and passes
	other faults on to the handler before it. It is on by default on RISC-V, where
	any outsider's pinned event can cause that. Elsewhere only an administrator
	can.

*PMUD_NO_RECOVER*
	A read never makes a system call to win lost counters back. The owner calls
	*pmud_lease_recover* when it suits.

# REGIONS

```
int pmud_region_open(struct pmud_region **ret,
        struct pmud_lease *lease, const char *name,
        struct pmud_error *error);
void pmud_region_begin(struct pmud_region *region);
void pmud_region_end(struct pmud_region *region);
void pmud_region_cancel(struct pmud_region *region);
void pmud_region_reset(struct pmud_region *region);
const char *pmud_region_name(const struct pmud_region *region);
uint64_t pmud_region_overhead(const struct pmud_region *region,
        unsigned counter);
```

Each span from a begin to an end adds to the region's histograms, which *pmuctl
regions* shows while the program runs. A span with a gap, a write or a stop in it
is counted as dropped, as is an end without a begin. A second begin starts the span
again. Regions may nest and overlap, and an outer span includes the inner one's
begin and end. On an inline lease, a begin and an end take no lock and allocate
nothing. *pmud_region_open* touches the region's first 8 KiB, which usual spans do not
outgrow. An end that needs more takes a page fault after it has read the counters;
*mlockall*(2) prevents that. The same _name_ in one lease gives the same region. A NULL
lease gives a NULL region, and a NULL region does nothing, so a program can run
on without counters.

*pmud_region_cancel* forgets the open span, and *pmud_region_reset* all spans.
*pmud_region_overhead* is what an empty span measures; it is part of every value. A
program's inlined copy of the code may differ from it by a few instructions.

*PMUD_REGION_SCOPE(*_region_*)*, and in C++ an object of *pmud::span*, make a span
that lasts to the end of its block.

```
int pmud_summary_new(struct pmud_summary **ret);
void pmud_summary_free(struct pmud_summary *s);
void pmud_summary_clear(struct pmud_summary *s);
int pmud_summary_add(struct pmud_summary *s,
        const struct pmud_region *region, unsigned counter);
void pmud_summary_merge(struct pmud_summary *s,
        const struct pmud_summary *other);
uint64_t pmud_summary_count(const struct pmud_summary *s);
uint64_t pmud_summary_dropped(const struct pmud_summary *s);
uint64_t pmud_summary_sum(const struct pmud_summary *s);
uint64_t pmud_summary_min(const struct pmud_summary *s);
uint64_t pmud_summary_max(const struct pmud_summary *s);
double pmud_summary_mean(const struct pmud_summary *s);
uint64_t pmud_summary_quantile(const struct pmud_summary *s,
        double q);
```

A summary is the distribution of one counter over the spans of one region or of
many. *pmud_summary_add* adds a region's spans so far, and does not hold its owner
up. _q_ is from 0 to 1, and a quantile is within 3.2%. An empty summary gives 0.

The values are raw, as the counter gave them. For nanoseconds, multiply those of
*ticks* by the counter's _scale_, or by 1e9 / *pmud_ticks_hz*().

# FEEDS

```
int pmud_feed_open(struct pmud_feed **ret, const char *events,
        const struct pmud_options *options,
        struct pmud_error *error);
void pmud_feed_close(struct pmud_feed *feed);
int pmud_feed_read(const struct pmud_feed *feed, uint64_t *values,
        uint64_t *time_ns);
int pmud_feed_read_domains(const struct pmud_feed *feed,
        uint64_t *values, uint64_t *time_ns, uint64_t *epoch);
int pmud_feed_read_each(const struct pmud_feed *feed,
        uint64_t *values, uint64_t *time_ns, int *statuses,
        uint64_t *epochs);
int pmud_feed_refresh(struct pmud_feed *feed,
        struct pmud_error *error);
```

*pmud_feed_read* stores the latest sample of _events_, such as
"mem-read,mem-write": raw totals for the whole machine since the open, and their
time in *CLOCK_MONOTONIC*. *pmud_feed_read_domains* stores them for each domain,
as _values_[domain \* counters + counter], with an _epoch_ that rises at each
break. _time_ns_ and _epoch_ may be NULL. *pmud_feed_refresh* has the daemon take
a sample now, and waits for it.

A read returns 0, *PMUD_GAP* (once for each gap, to one reader), *-EBUSY* (the
counters are taken, or their CPUs are offline), *-ECANCELED* (revoked), *-ESTALE*
(the daemon has stopped sampling) or *-EAGAIN* (every try met a newer sample).

*pmud_feed_read_each* stores the same values as *pmud_feed_read_domains*, and a
status and an epoch for each domain, so that an offline CPU does not spoil the
others. A status is 0, or *-EBUSY* if that domain's values mean nothing. Subtract
a domain's values only between equal epochs. The call itself returns neither
*PMUD_GAP* nor *-EBUSY*.

```
uint64_t pmud_feed_id(const struct pmud_feed *feed);
unsigned pmud_feed_counters(const struct pmud_feed *feed);
int pmud_feed_describe(const struct pmud_feed *feed,
        unsigned counter, struct pmud_counter *ret);
unsigned pmud_feed_domains(const struct pmud_feed *feed);
const char *pmud_feed_domain_kind(const struct pmud_feed *feed);
int pmud_feed_domain_id(const struct pmud_feed *feed,
        unsigned domain);
bool pmud_feed_domain_counts(const struct pmud_feed *feed,
        unsigned domain, unsigned counter);
```

A counter that is described as a _snapshot_ is a level and no running total. The
kind of domain is "socket", or "cpu" where _cpus_ named some for events that
count per CPU. Where *pmud_feed_domain_counts* is false, the counter has no PMU in
that domain, and its value there means nothing.

# TIME

```
uint64_t pmud_ticks(void);
uint64_t pmud_ticks_hz(void);
```

The processor's time base and its frequency, which need no daemon and no PMU.
Where no such register can be read, ticks are nanoseconds of *CLOCK_MONOTONIC*.
The first call of *pmud_ticks_hz* may sleep for 10 ms to measure it.

Neither call checks that x86's TSC is stable and keeps its rate. A lease of *ticks*
is checked: the daemon refuses it with the reason *unstable-ticks*, or revokes it.

# CYCLES IN THE STYLE OF OPENDATAPLANE

```
#include <pmud/odph_perf.h>

int odph_perf_counter_open(void);
uint64_t odph_perf_counter_read(void);
int odph_perf_counter_write(uint64_t value);
int odph_perf_counter_close(void);
```

These keep a lease of *cycles* for the calling thread. All return -1 on failure,
and all but the read set _errno_. A read also returns -1 once after a gap.

# ERRORS

A call that fails fills in its *struct pmud_error*: _code_ is what it returns,
_reason_ is a stable word such as "busy", and _message_ gives the cause and the
next step.

*-ENOENT*, *-EINVAL*
	An unknown event; bad syntax or a bad option.

*-EBUSY*
	Too few counters are free.

*-EACCES*, *-EDQUOT*
	The policy or the user's quota forbids it; see *pmud.conf*(5).

*-E2BIG*
	Too many events, or too long a name.

*-EOPNOTSUPP*
	This machine cannot do it, as in a virtual machine without a PMU.

*-ECONNREFUSED*, *-ETIMEDOUT*
	There is no daemon; it does not answer.

*-EPROTO*
	With the reason "version-mismatch": the program's libpmud and the daemon have
	different protocol numbers. Restart the program, or rebuild it.

*-ENOMEM*, *-EMFILE*
	Memory, locked memory or file descriptors have run out. Each inline counter takes
	a page of locked memory, and an event of the operating system two. When the process has none left, the daemon pays for
	the pages if it can: up to Linux 6.12, and not on RISC-V. Failing that, the lease
	is served by *read*(2), and fails only with *PMUD_REQUIRE_INLINE*.

# EXAMPLE

```
#include <err.h>
#include <inttypes.h>
#include <pmud.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    const char *event = argc > 1 ? argv[1] : "cycles";
    struct pmud_lease *lease;
    struct pmud_error error;
    uint64_t before, after;

    if (pmud_lease_open(&lease, event, NULL, &error) < 0)
        errx(1, "%s", error.message);
    if (pmud_read_one(lease, 0, &before) < 0)
        errx(1, "the counter is lost");
    puts("hello");
    if (pmud_read_one(lease, 0, &after) != 0)
        errx(1, "counting had a gap");
    printf("%" PRIu64 " %s\\n", after - before, event);
    pmud_lease_close(lease);
    return 0;
}
```

# SEE ALSO

*pmuctl*(1), *pmud.conf*(5), *pmud*(8), *perf_event_open*(2)
