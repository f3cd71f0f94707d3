pmuctl(1)

# NAME

pmuctl - show and control pmud, which leases hardware counters to threads

# SYNOPSIS

*pmuctl* [_OPTIONS_] [_VERB_] [_ARGUMENTS_] [*--* _COMMAND_...]

# DESCRIPTION

*pmuctl* shows what *pmud*(8) has granted and refused, counts commands and
sockets, and reads the regions of running programs. It needs no privilege. Users
see their own leases, feeds, regions and refusals in full, and those of others
only as counts. Root sees all, and so do users with the right *observe* of
*pmud.conf*(5).

A _PMU_ is one counter unit, core or uncore. A _lease_ is a set of counters held
by one thread. A _feed_ is a set of counters that belong to a socket or a CPU,
which the daemon samples for any number of subscribers. A _region_ is a named
span of a thread's code, with a histogram for each counter.

Options go before or after the verb. Without a verb, *status* is meant.

*top* and *export* are there only if pmuctl was built with ncurses and
libmicrohttpd.

# FIND OUT WHY A PROGRAM IS SLOW

*explain* [_REGION_] [*--pid* _PID_] [*-i* _MS_] [*-n* _N_] [*-o* _FILE_] [*-e* _EVENTS_] [*-M* _METRICS_] [*--loop*] [*--folded* _FILE_] [*--trace* _FILE_] [*--* _COMMAND_...]
	Says for each region where its slowest spans (about 1%) lost their time and
	what to try next, and lists the worst of them beside a typical one. Threads
	and workers are merged, ended ones too; services and containers are kept apart. With
	_REGION_: only that one, with more of its spans; the exit status is 1 if there
	is none. Windows, commands and losses are as for *regions*. The *--* may be left
	out before the path of a program that is no region's name, such as *./server*,
	and after *--loop*, *-e* or *-r*.

	A slow span's excess is divided among causes: *preempted* (the thread waited
	for a CPU), *throttled* (for its cgroup's CPU limit), *blocked* (for something
	else), *off-cpu* (one of those), *paused* (a task awaited something),
	*page-faults*, *interrupts*, *more-instructions*, *stalls* (the same
	instructions in more cycles), *on-cpu* (running, and no counter tells more) and
	*unknown*. _explain.md_, in pmud's documentation, has each one's rule.

	With the recorder, a wait has a place: the system call with its lock, file or
	socket, the waker, the rival or the cgroup. A wait for a CPU just before a span
	counts too, as its late start. Without the recorder, *blocked* cannot be told
	from a wait for a CPU after the wake-up, and the output says so.

	With a command or *-i*, the recorder also takes stacks of the processes that you
	may debug, and a place names its code: functions, with files and lines where
	there are debug symbols. The region that lost most comes first, and idle ones
	share a line.

	JSON: _label_, _region_, _count_, _slow_, _causes_ (_cause_, _count_,
	_excess_, _late_, _places_, _elsewhere_, _mean_, _most_risen_), _worst_
	(_time_ns_, _pid_, _tid_, _tag_, _cause_, _second_cause_, _recent_,
	_preempted_ns_, _throttled_ns_, _blocked_ns_, _paused_ns_, _late_ns_, _places_,
	_values_), _blocked_may_be_preempted_, _lost_stacks_, _why_no_stacks_,
	_finding_, _leading_cause_, _typical_, _excess_, _judged_, _dropped_, _event_,
	_unit_, _sum_, _p50_, _p99_, _p999_, _max_, _time_ns_, _uid_, _pid_,
	_threads_, _service_, _container_. A place has _cause_, _excess_, _count_,
	_longest_, _late_, _call_, _object_, _in_fault_, _waker_, _other_wakers_,
	_rival_, _cgroup_ and _stack_. That lists frames, the innermost first:
	_function_, _file_, _line_, _module_, _offset_, _inlined_, _cut_.

*regions* [*--pid* _PID_] [*--merge*] [*--reset*] [*--histogram*] [*-i* _MS_] [*-n* _N_] [*-o* _FILE_] [*-e* _EVENTS_] [*-M* _METRICS_] [*--loop*] [*--* _COMMAND_...]
	Each region's spans so far, with a row for each event, read without disturbing
	its thread. With *-i* or *-n*: the spans of each window. With a command: those
	of the command and its children, once it has ended or crashed. Quantiles are
	within 3.2%. What an empty span measures is shown, and is part of every value.
	A dropped span is part of none. It had a gap, a write or a stop in it, or was
	a scope that the daemon refused or did not serve in time; or it
	was a begin or an end on another thread than the lease's, or an end without a
	begin of its own. A line on standard error names each of the last two causes.

	*-r* _N_ runs the command _N_ times, and merges the spans of all runs. A run that
	fails is the last, and is left out unless it is the first.

	A command gets *PMUD_EVENTS* from *-e*, *PMUD_SOCKET* from *--socket*, and
	*PMUD_TIMEOUT_MS*=2000 unless that is set. It is an error if _PID_ names no
	process.

	The daemon keeps a bounded backlog of regions for a pmuctl that is slow or
	stopped; see *pmud.conf*(5). If regions are lost beyond that, with the connection, or
	because their pages cannot be mapped, pmuctl says so and the exit status is 1.
	The same holds for spans whose name is too long or one too many, for processes
	that were refused, and for threads that lacked the events of *PMUD_EVENTS*.
	JSON then ends with a row for each loss: _loss_ (its kind), _lost_ (how many),
	_uid_, _label_, _message_. The rows of one region may cover different numbers
	of spans, since a scope's thread records ticks before it has other events.

	JSON: _pid_, _tid_, _label_, _region_, _event_, _unit_, _count_, _dropped_,
	_min_, _mean_, _p50_, _p99_, _p999_, _max_, _sum_, _overhead_, _ipc_, _uid_,
	_threads_, _time_ns_, _buckets_, _modes_, _pmu_, _dropped_other_thread_,
	_dropped_unpaired_ (both are part of _dropped_).

*top* [*--pid* _PID_] [*--merge*] [*--services*|*--cgroups* _PATTERN_] [*-e* _EVENTS_] [*-M* _METRICS_] [*-C* _CPUS_] [*-i* _MS_] [*-n* _N_]
	A full-screen view of the counters free on each CPU, memory bandwidth (or the
	feed of *-e*), each region's recent spans with the leading cause of its slow
	ones, the places and code where those lost most, and leases and feeds. A cause that matters little is in brackets. The
	arrows choose a region and scroll, *Enter* opens and closes its worst spans,
	*s* sorts, */* filters, *Esc* clears the filter, *m* merges threads, *a* shows
	all spans so far, *e* only first events, and *q* quits. Without a terminal it
	prints text: once, unless *-i* or *-n* says otherwise.

	*--services*, or the key *c*, adds services and containers by CPU time, with
	instructions per cycle and misses per thousand instructions. *--cgroups* does so
	for the cgroups that match.

# COUNT EVENTS

*stat* [*-e* _EVENTS_] [*-M* _METRICS_ [*--passes*]] [_OPTIONS_] [*--*] [_COMMAND_...]
	Runs _COMMAND_ and counts _EVENTS_ for it and its children. The default is
	*task-clock,page-faults* and, where there is a PMU, *cycles,instructions*.
	Where KVM guests run, whole CPUs and cgroups get those two only by name, and
	with a warning, since they take the guests' counters.
	The list *auto* has those, *ticks*, *context-switches* and *interrupts*, as far
	as they can be counted.
	Uncore events are counted once for each socket, whoever causes them, between
	fresh samples at both ends. Setuid programs are not counted.

	These counters reserve nothing, and the kernel may multiplex them or push them
	out. Such a count is never shown as a total: it reads "unavailable", with what
	was seen of it in a note. Instructions per cycle and miss ratios are worked out
	from whole counts only, where both of their events were named. An event counts
	in user mode only unless it ends in *:k* or *:uk*; each row shows its modes.

	An event that the machine lacks reads *<not supported>*, as in perf. The others
	are counted, and the exit status is the command's. If nothing can be counted,
	the command is not run.

	*-p* and *-t* count running processes or threads instead, and *-a* and *-C*
	whole CPUs, through a feed, with *cpu-clock* for *task-clock*. They count while
	_COMMAND_ runs; without one, until Ctrl-C or the process's end. *-p* includes the
	threads and children that the process starts, and *-t* does not. The process must
	be your own and have no more privilege, unless you have the right
	*other-processes*. One that changes its user while it is counted gets no count.

	With *--per-thread* a new thread has a row from when pmuctl finds it, within
	milliseconds. A last row, "the rest", has all else that the process counted: the
	start of such threads, those too brief to be found, and children. That row takes
	a second counter for each event, and is unavailable where there are too few.

	With *-r* a row has the mean of the runs and, as in perf, its standard error. A
	run that fails is the last, and is left out unless it is the first. An option of
	*perf stat* that is not served is refused with the nearest thing.

	JSON, with *-I* a stream: _event_, _value_, _unit_, _rate_, _scope_ (*command*,
	*process*, *thread*, *cpu*, *socket*, *clock*), _time_ns_ (since the start), _cpu_,
	_pid_, _tid_, _thread_ (its name), _late_ (it was found after its start), _spread_
	(the standard error over the mean), _stddev_, the array _runs_ (each with a _value_),
	_state_ (*whole*, *partial*, *not-counted*, *not-supported*, *gap*, or *stalled* if the counter
	stood still, as a hypervisor's may), _share_ (of the time that
	was counted), _partial_value_, _elapsed_ns_, _ratio_, _ratio_name_, _modes_
	(*user*, *kernel*, *user,kernel*, or null where they do not apply), _pass_, and
	for an uncore event or CPUs the array _domains_.

*stat* *--unit* _UNITS_|*--cgroup* _PATHS_ [_OPTION_]... [_COMMAND_...]
	Counts whatever runs in each of these cgroups and its descendants, until
	_COMMAND_ ends or Ctrl-C. The default events have *context-switches* too. It needs
	the right *cgroups*; _cgroups.md_, in pmud's documentation, has the details.

	In JSON, _scope_ is *cgroup*, and _cgroup_ the path. If counts were lost, _state_
	is *gap* and _partial_value_ a lower bound. What was counted for no known cgroup
	has rows of the _scope_ *unattributed*.

*watch* [_EVENTS_] [*-M* _METRICS_] [*-C* _CPUS_] [*-i* _MS_] [*-n* _N_] [*-o* _FILE_]
	Subscribes to a feed, and prints each second what it counted on each socket.
	With *-C*, events that count per CPU are shown for each of those CPUs. An
	interval with a break in it has no numbers.

	JSON, a stream: _time_ns_ (CLOCK_MONOTONIC), _event_, _domain_, _value_ (in the
	interval), _rate_ (per second), _unit_, _interval_ns_, _domain_kind_ (*socket*,
	*cpu*), _state_ (*counting*, *gap*, *lost*, *stalled*).

*bandwidth* [*-i* _MS_] [*-n* _N_] [*-o* _FILE_]
	The bytes per second that each socket reads from memory and writes to it. The
	JSON is that of *watch mem-read,mem-write*.

*run* *--* _COMMAND_...
	Becomes _COMMAND_, with *libpmud-preload.so* in *LD_PRELOAD*. That sends the
	*perf_event_open*(2) calls of the command and its children to pmud, so that
	*perf stat* or PAPI work where the kernel gives the user no counters. They may
	count their own threads and children, under the policy, and cannot sample or
	trace. A refused call fails with an errno of the kernel's, and *refusals* says
	why. Each counter is a row of *list*, of the kind *forwarded*, and counts as one
	lease until it is closed. It cannot be revoked, since its program cannot be told.

	It cannot work for a static or a setuid program; the exit status is then 6.
	_unmodified.md_, in pmud's documentation, has the rules.

# COMPARE AND MONITOR

*diff* _OLD_ _NEW_ [*--fail-over* _PERCENT_] [*--judge* _FIGURES_] [*--floor* _FLOORS_] [*-e* _EVENTS_] [*--markdown*] [*-o* _FILE_]
	Compares two saved reports of one kind. For each region and event, or each
	count, it shows the exact means, their change, and the change in the quantiles.
	SPANS is their count in one run. NOISE comes from the runs of *-r*. A change
	within it is "no change", or *~* for a quantile; a rise within it of more than the
	limit, or of 20% without one, is "inconclusive". Another kind of machine is pointed out.

	With *--fail-over* it is a gate. The exit status is 7 if the mean of an event of
	*-e*, or without that of any, rose by more than both _PERCENT_ and its floor, if
	its p99 did so beyond its noise and its bucket, if a count of spans that is the
	same in every run changed by more, or if the runs are too noisy to tell. It
	is also 7 for an empty report, a missing region or event, dropped spans, lost
	regions, a count that is not whole, and commands that ended with different codes.

	JSON, one object: _gate_ (*passed*, *failed*, or null), _fail_over_percent_,
	_old_ and _new_ (_time_ns_, _runs_, _exit_code_, _architecture_, _cpu_id_, _pmus_,
	_cpus_, _kernel_), and the arrays _remarks_ (_kind_, _fails_, _message_) and _rows_.
	A row has _scope_, _domain_, _label_, _region_, _event_, _modes_, _unit_, _judged_,
	_fails_, _verdict_ (*no-change*, *lower*, *higher*, *regression*, *inconclusive*,
	*count-changed*, *incomplete*,
	*missing*, *new*, *no-spans*), _old_count_, _new_count_, _old_dropped_,
	_new_dropped_, _floor_, _figure_ (what the verdict is about: *mean*, *p99* or
	*count*), _runs_needed_ (to settle an inconclusive failure, or null), and _count_
	(the spans of one run), _mean_, _p50_, _p99_ and _p999_, each with _old_, _new_,
	_change_percent_, _noise_percent_ and _changed_.

*metrics* [*-o* _FILE_]
	Leases, feeds, refusals, free counters and the regions' histograms in
	Prometheus's text format, once. The histogram *pmud_region_span* is merged by
	service, container, pod, user, label, region and event, and is in events or
	nanoseconds. It keeps an ended thread's spans while its process lives, and an
	ended worker's while its master does. Any loss makes the exit status 1.
	*pmud_region_slow_spans_total* and *pmud_region_slow_excess_total* are by cause.

*export* [*--listen* _ADDR_:_PORT_] [*-e* _EVENTS_] [*-M* _METRICS_] [*-C* _CPUS_] [*--cgroups* _PATTERN_]
	Serves the same at _/metrics_, on 127.0.0.1:9841 by default, to anyone who can
	connect. Its histograms never fall. It adds a feed: of _EVENTS_, or else of
	memory bandwidth where the machine counts that. *pmud-export.service* runs it
	as a user who may see all regions. *pmud_regions_lost_total* counts the processes
	and leases that it lost by falling too far behind, and *pmud_connections_lost_total* the
	times that it was without the daemon. *pmud_spans_unplaced_total*,
	*pmud_processes_refused_total*, *pmud_named_events_missed_total*,
	*pmud_spans_untimed_total*, *pmud_regions_unread_total*, *pmud_spans_left_out_total* and
	*pmud_spans_stalled_total* count the other
	losses. Each is also said on stderr. Alerts and a
	Grafana dashboard are in _/usr/share/pmud_.

	*--cgroups* adds *pmud_cgroup_total*, for each cgroup that matches, and series
	for what was lost or unattributed.

# CHECK THAT COUNTING WORKS

*status*
	Whether the daemon runs, what it has granted and refused, each core PMU with
	its counters and read method, and each user's account. It says whether scopes
	get the recorder or the rings, and what a page fault, an interrupt and
	hardware counters cost on this machine.

	JSON, one object: _leases_, _feeds_, _clients_, _regions_, _connections_,
	_stack_viewers_ (how many take stacks), _grants_, _refused_, _version_, _pid_, _socket_, _started_ns_, _feed_counters_,
	_samples_, _ticks_hz_, _uncore_pmus_, _note_ (why there is no core PMU),
	_scopes_method_ (*recorder* or *ring*), _scopes_note_ (why not the recorder),
	_fault_ns_, _interrupt_ns_, _syscall_ns_, _counter_read_ns_, _counter_switch_ns_,
	_reads_trap_ (the PMU is virtual: a hypervisor intercepts each read), and
	the arrays _cores_, _refusals_ and _accounts_.

*check* [_EVENTS_] [*-C* _CPUS_] [*--user* _USER_] [*--pid* _PID_]
	Opens a lease on _EVENTS_ (*cycles* by default) and sees it count. For events
	of a socket, or with *-C*, it tries a feed. With *--pid*, or as root with
	*--user*, it opens nothing and asks the daemon what it would answer that
	process or user.

	A failure comes with its cause and a fix, and sets the exit code: no daemon,
	not admitted, no PMU, a missing driver, a busy PMU, one that counts nothing.
	Hardware counters that count, but only by *read*(2), are a success whose
	_reason_ is *access-off*, *no-module* or *no-inline* in place of *ok*. Where a
	hypervisor intercepts each read, it is *reads-trap*, the _method_ is *trap*, and
	the message has the cost.

	With *--pid* and no _EVENTS_, for a process that has run a *PMUD_SCOPE*, it
	says whether the scopes record, and if not, why. _events_ are those that its
	threads have recorded. That works with no daemon. With one, it also says
	whether the threads get the recorder or the rings, and lists up to 8 threads
	that *auto* has judged: whether each gets *cycles* and *instructions*, its
	switches and spans for each second of CPU time, and what the counters cost it.
	A process that the daemon has lately refused for another protocol number gets
	the _reason_ *version-mismatch*; restart or rebuild it.

	JSON: _ok_, _reason_, _message_, _fix_, _events_, _method_, _scopes_,
	_scopes_method_, _hardware_events_, and the array _threads_, which docs/events.md
	describes.

*refusals*
	Who was turned away lately, and why.

	JSON: _time_ns_ (since 1970), _uid_, _pid_, _events_, _reason_, _message_.

*selftest*
	Checks the counts on this machine, and prints a report for a bug tracker: the
	versions, the processor, the kernel's settings, and a row for each check with
	what was expected and what was seen. It names no host or user, needs no
	privilege and changes no setting. It briefly leases all free counters of a CPU,
	and the leases that it expects to be refused show in *refusals*.

	These run on one CPU of each kind of core that pmuctl may use:

	- *cycles*: a loop that is 40,000 turns longer than another takes between
	  1/16 and 1,000 cycles more for each turn. Each count is the least of 31 runs.
	- *instructions*: the same loops differ by 80,000 instructions, within 0.1%.
	- *user-mode*: ten system calls add at most 800 instructions, so the kernel's
	  are left out.
	- *inline*, *inline-sleep*: each inline read lies between two by *read*(2) of
	  the same kernel event, also straight after a sleep.
	- *general*: all general counters that the ledger calls free can be leased at
	  once, and the kernel runs them.
	- *fixed*: the fixed counters count beside those.
	- *one-more*: one more general counter is refused.
	- *no-spare*: an unpinned event finds no room beside them, so the kernel has no
	  counter that the ledger lacks.
	- *pinned-group*: the largest pinned group that the kernel runs is as large as
	  the ledger says. It needs the right to open perf events, as root has.

	These carry one lease across every kind of core, or else across two CPUs:

	- *migration*: there is no gap, and loops on all of the CPUs add up to their
	  length, within 0.1%. Where instructions cannot be counted apart from the
	  kernel's, cycles must advance on each CPU and agree with *read*(2).
	- *migration-in-read*: while another thread moves the reader, no read faults,
	  fails or goes backwards.

	A check that cannot run is *skipped*, with the reason. The exit status is 1 if
	a check failed. It is 0 only if *cycles* or *instructions* passed somewhere;
	otherwise it is that of the refusal, such as 6 without a PMU. Counters that
	another program pins make *general* fail, since the ledger then promises more
	than the kernel has.

	JSON, one object: _ok_, _passed_, _failed_, _skipped_, _version_,
	_pmuctl_version_, _kernel_, _architecture_, _processor_, _board_, _virtual_,
	_reads_trap_ and _counter_read_ns_ (as in *status*),
	_nmi_watchdog_, _perf_event_paranoid_, _access_switch_, _access_value_, and the
	arrays _cores_ and _checks_. A check has _check_, _pmu_, _cpus_, _result_
	(*passed*, *failed*, *skipped*), _expected_min_, _expected_max_, _seen_ and
	_note_.

*bench* [_EVENTS_]
	Times a read of _EVENTS_ (*cycles* by default; *ticks* where there is no PMU)
	and an empty region, beside the same read by *read*(2) and *clock_gettime*(2).
	Calls follow each other with warm caches, and the figures include their loop.
	The rows marked _woken_ time the first call after a sleep, as in a server that
	waits for each request, less the time of reading the clock.

	JSON: _operation_, _events_, _method_ (*inline*, *read*, or *trap* where a
	hypervisor intercepts the read), _median_ns_, _min_ns_.

# SEE WHAT THE MACHINE HAS

*events* [_PATTERN_...] [*--metrics*] [*--names*] [*--sysroot* _DIR_] [*--dtb* _FILE_]
	The events that can be asked for and that have every _PATTERN_ in their name,
	PMU or description; a shell pattern must match the whole name. *--names*
	prints only the names. It needs no daemon. AVAILABLE is *yes*, *no* with the
	reason, or *maybe* where only the kernel knows; *check* tells then.

	JSON: _name_, _pmu_, _source_, _description_, _available_ (null for *maybe*),
	and if that is false, _reason_ and _because_.

	With *--metrics* it lists metrics, and a _PATTERN_ may be in a group's name.
	JSON: _name_, _groups_, _unit_, _formula_, _description_, _source_ (*file*,
	*vendor*), _events_, _available_, _reason_, _because_.

*encode* _EVENTS_ [*--sysroot* _DIR_] [*--dtb* _FILE_]
	What the names stand for, with a row for each PMU instance. It needs no
	daemon.

	JSON: _pmu_, _type_, _config_, _config1_, _config2_ (strings such as "0x304"),
	_cpus_, _scale_, _unit_, _event_, _modes_, _snapshot_, _per_package_.

*pmus* [*--sysroot* _DIR_] [*--dtb* _FILE_]
	The PMUs in sysfs and in the device tree, also those that lack a driver. It
	needs no daemon.

	JSON: _name_, _kind_ (*core*, *uncore*, *software*), _source_ (*sysfs*,
	*device-tree*, *both*), _cpus_, _compatible_, _type_, _driver_,
	_kernel_option_, _family_, _aliases_, _counters_, _model_, _node_, and the
	lists _domains_, _formats_ and _routes_ (RISC-V firmware's tables).

*cpus* [*-C* _CPUS_]
	Each online CPU's general counters, how many of them a new thread could lease
	there, and whether inline reads are granted there. For root, the daemon first
	looks for counters that other programs hold, which interrupts each CPU
	briefly.

	JSON: _cpu_, _pmu_, _counters_, _free_, _access_.

# MANAGE THE COUNTERS

*list*
	Leases and feeds, with a row for each subscriber of a feed. The counters of a
	running *stat* have a row of the kind *command*, with the command's _pid_. In
	quotas, totals and metrics they count as one lease. So does each thread of
	*stat -p*, in a row of the kind *process* with its _tid_ and pmuctl's _pid_.
	For what *perf list* shows, see *events*.

	JSON: _id_, _kind_ (*lease*, *feed*, *command*, *process*), _uid_, _pid_, _tid_, _label_, _events_,
	_method_ (*inline*, *read*, *mixed*, *feed*), _state_ (*running*, *stopped*,
	*lost*), _cpus_, _since_ns_, _gaps_, _regions_, _interval_ns_, _note_, and the
	array _counters_.

*show* _ID_
	One lease or feed, with the encoding and the read method of each counter. It
	never reads the counters, since that would interrupt their thread. The JSON is
	that of *list*.

*counters*
	Each counter that is held, core and uncore, with its holder. The register is
	the one that the lease's thread last noted. For root it looks for outsiders
	first, as *cpus* does.

	JSON: _pmu_, _domain_, _cpus_, _register_, _event_, _kind_ (*lease*, *feed*,
	*watchdog*, *reserved*, *outside*), _id_, _uid_, _label_.

*revoke* _ID_
	Ends a lease or feed of yours, or as root anyone's, and prints it as *list*
	does, in the state *revoked*. Its next read returns *-ECANCELED*. A client that
	keeps its file descriptors can go on counting, but only on counters that yield
	to every lease and feed.

	Revoking a *command* stops its counters, and its *stat* reports them as not
	counted. The command itself runs on. A hostile client can start such counters
	again; they always yield to every lease and feed.

*access* *on*|*off* _CPUS_
	Sets whether inline reads are granted on _CPUS_ (or *all*), and prints them as *cpus*
	does. It is for root. A thread that may run on a CPU that is off is served by
	*read*(2). *off* is refused while an inline lease depends on one of the CPUs.
	_security.md_ says what that does not prevent.

# SAVED REPORTS

*stat*, *regions* and *explain* write their report to a file with *--save*. They
and *metrics* show such a file with *--load*, and need no daemon for that. A file
of *regions* or *explain* serves both, and *metrics*. _gate.md_, in pmud's
documentation, has the format, its limits, and the statistics of *diff*.

# METRICS

A metric is a named formula over events, and a group is a name for several.
*-M* shows them in *stat*, *watch*, *regions*, *explain*, *top* and *export*.
*events --metrics* lists this machine's, and _metrics.md_, in pmud's
documentation, describes them. In a list of events, a metric stands for its
events.

A metric is "unavailable" if an input is missing or was not counted for the whole
time, or if a divisor is 0. A region's comes from the sums of its spans. For a
command, *regions* and *explain* add the metrics' events to its *PMUD_EVENTS*.

If the events do not fit the counters, the command is not run, and the exit
status is 5. *stat* then says how many runs *--passes* would take.

JSON, after the rows of events: _metric_, _value_ (null if unavailable), _unit_,
_state_ (*whole*, *unavailable*), _note_, _modes_, and the keys that say what the
verb counted. With *--passes*, _passes_ is the number of runs that the inputs come
from.

# OPTIONS

A verb refuses the options that it has no use for.

*-e*, *--events* _EVENTS_
	Events, with commas between them: *cycles,cache-misses*, *r01c2*,
	*cpu/event=0x3c/*. They count user mode unless they end in *:k* or *:uk*.
	It may be repeated, as *-M* may.

*-M*, *--metric* _METRICS_
	Metrics and their groups, with commas between them: *ipc,topdown*, *ipc:uk*.

*--passes*
	Run the command once for each set of the events of *-M* and *-d* that fits the
	counters.

*-r*, *--repeat* _N_
	Run the command _N_ times, up to 10,000, and show means.

*-d*, *--detailed*
	Add the loads and misses of the first and last caches. Twice adds the instruction
	cache and the TLBs, and three times prefetches. What the machine lacks is left out.

*-a*, *--all-cpus*
	Count whatever runs, on all CPUs.

*-A*, *--no-aggr*
	Show each CPU in place of their sum.

*-I*, *--interval-print* _MS_
	Have *stat* report what was counted in each _MS_ milliseconds.

*--interval-count* _N_
	End after _N_ such reports. A command that still runs gets SIGTERM.

*-x*, *--field-separator* _SEP_
	Print the columns of *perf stat -x*: the time with *-I*, the CPU or thread with
	*-A* or *--per-thread*, value, unit, event, the cgroup with *--unit* or
	*--cgroup*, the spread with *-r*, nanoseconds
	counted, percent counted, and a metric's value and name. A count that is not whole
	reads *<not counted>*, and an event that the machine lacks *<not supported>*.
	A field that holds _SEP_ is quoted, as in CSV. A name that begins with *=*, *+*,
	*-* or *@* gets an apostrophe before it, so that a spreadsheet takes it for text.

*-t*, *--tid* _TID_
	For this thread, or several with commas between them.

*--per-thread*
	Show each thread in place of their sum.

*--unit* _UNITS_
	The system's units, by name or glob, with commas between them. *.service* may be
	left out.

*-G*, *--cgroup* _PATHS_; *--cgroups* _PATTERN_
	Cgroups, by globs with commas between them. One with a slash matches a whole
	path, as in _/proc/PID/cgroup_, and one without matches the last name.

*--cgroup-events* _LIST_
	What *export* counts for cgroups. The default is *task-clock*, and *cycles*,
	*instructions*, *cache-misses* and *branch-misses* as far as they fit.

*--services*
	Show services and containers in *top*.

*--metrics*
	List metrics in place of events.

*-C*, *--cpus* _CPUS_
	Only these CPUs, such as *0-3,8*.

*-i*, *--interval* _MS_
	Milliseconds from one report to the next.

*-n*, *--count* _N_
	End after _N_ reports. *stat* has *--interval-count* for that.

*-n*, *--null*
	For *stat*, as in perf: count no default events, but only the time, as *ticks*.

*-o*, *--output* _FILE_
	Write the report to _FILE_; *-* is standard output. Without it, a table about a
	command, as any of *stat*, goes to standard error, and all else to standard output.

*-p*, *--pid* _PID_
	For this process. *stat* takes several, with commas between them.

*-u*, *--user* _USER_
	For this user, by name or number.

*--merge*
	Add up the regions of one user, label and name, those of ended threads and workers too.

*--reset*
	Empty the regions.

*--histogram*
	Draw each distribution.

*--save* _FILE_
	Also write the report to _FILE_, which is replaced in one step or not at all.

*--add-runs*
	Add the command's runs to those that the file of *--save* has, if it exists. So
	two programs can take turns, and a change in the machine's load touches both.
	*stat* does not take it with *-M*.

*--load* _FILE_
	Show a saved report; *-* is standard input. Its metrics are those that it was
	saved with, unless *-M* names others.

*--folded* _FILE_
	Also write the nanoseconds that slow spans lost, by program, region, stack,
	system call and cause, as folded stacks for a flame graph. It goes with *--load*
	too. With *-i*, the file covers all windows.

*--trace* _FILE_
	Also write the worst spans, with their waits, wakers and rivals, as Chrome's
	JSON for Perfetto. It goes with *--load* and *-i* in the same way.

*--fail-over* _PERCENT_
	The rise that *diff* lets pass, such as *1%* or *0.5*.

*--judge* _FIGURES_
	What *diff* judges: *mean*, *p99* or *count*, with commas. The default is all.

*--floor* [_EVENT_=]_AMOUNT_,...
	A rise of up to _AMOUNT_ passes *diff*, whatever its percentage. It is in the
	event's base unit, or a time with *ns*, *us*, *ms* or *s*. Without _EVENT_ it is
	for all. The defaults for a span are 1 ns, 0.1 software events and 0.01 other
	counts; for a count of *stat*, 10 us and 10 software events.

*--markdown*
	Print Markdown, for a pull request.

*--loop*
	Make a span of each turn of the command's event loops: from the return of
	*epoll_wait*(2), *poll*(2), *select*(2) or their kin to the loop's next such
	call. A handler's own wait is part of the turn. The region
	is *loop*, or *loop:*_NAME_ for threads with a name of their own. The command
	needs no change, and gets the library of *run*, with *PMUD_LOOP*=1.

*--listen* _ADDR_:_PORT_
	Where to serve HTTP: *0.0.0.0:9841*, *[::1]:9841*. With port 0 the kernel
	chooses, and pmuctl says which.

*--sysroot* _DIR_
	Look at another machine, whose _sys/_ and _proc/_ are in _DIR_.

*--dtb* _FILE_
	Look at another machine's device tree. Without *--sysroot*, this machine's
	sysfs is left out.

*-j*, *--json*
	Print an array of objects; for *status* and *selftest* one object, and for a
	stream one object on each line. Numbers are in base units, and what is not known
	is null. Bytes of a name that are not UTF-8 are spelled *\\x*_NN_, as control
	characters are in tables.

*--socket* _PATH_
	The daemon's socket.

*-h*, *--help*
	List the verbs, or describe the one that is given.

*-V*, *--version*
	Print the version.

# ENVIRONMENT

*PMUD_SOCKET*
	The daemon's socket, unless *--socket* is given. The default is
	_/run/pmud/pmud.sock_.

*PMUD_EVENTS_DIR*, *PMUD_TABLES_DIR*
	Where event files and the vendors' tables are, as in *pmud*(8).

# EXIT STATUS

[[ 0
:[ Done.
|  1
:  Failed, or regions are missing from the report.
|  2
:  Bad usage, or a bad event or metric.
|  3
:  No daemon, or it does not answer.
|  4
:  Denied by the policy or a quota.
|  5
:  Busy: too few counters are free.
|  6
:  This machine cannot do it.
|  7
:  The gate of *diff* failed.

Once a command has been started, the exit status is the command's: 128 plus the
signal if one ended it, 127 if it was not found, and 126 if it could not be run.
If the command succeeded but regions were lost, it is 1.

# EXAMPLES

Find out why a service cannot count:

```
sudo pmuctl check cycles,cache-misses --user www-data
```

Count a build, and the memory traffic of the machine meanwhile:

```
pmuctl stat -e cycles,instructions,mem-read -- make -j4
```

Print the p99 of each region of one process, every five seconds:

```
pmuctl regions --pid 4242 -i 5000 --json | jq -c '{region, event, p99}'
```

Fail a CI job on 1% more instructions in any region:

```
pmuctl regions --save new.json -- ./benchmark
pmuctl diff old.json new.json -e instructions --fail-over 1%
```

# SEE ALSO

*pmud*(8), *pmud.conf*(5), *libpmud*(3), *perf-stat*(1)
