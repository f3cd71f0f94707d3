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
which the daemon samples for any number of subscribers. A _span_ is one
measured run of some code, and a _region_ collects the spans of one name, with a
histogram for each counter. A _metric_ is a formula over events.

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

	A slow span's excess is divided among the causes *throttled*, *preempted*,
	*blocked*, *paused*, *off-cpu*, *more-instructions*, *stalls*, *page-faults*,
	*interrupts*, *on-cpu* and *unknown*. With a command or *-i*, their places also
	name the code. _scopes.md_, in pmud's documentation, says how to read them, and
	THE OUTPUT OF EXPLAIN below has the thresholds and the meaning of the keys.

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
	begin of its own, or a scope without an end. A line on standard error names these.

	*-r* _N_ runs the command _N_ times, and merges the spans of all runs. A run that
	fails is the last, and is left out unless it is the first.

	A command gets *PMUD_EVENTS* from *-e*, *PMUD_SOCKET* from *--socket*, and
	*PMUD_TIMEOUT_MS*=2000 unless that is set. It is an error if _PID_ names no
	process.

	An interval's count and mean are exact, and its minimum and maximum within 3.2%.
	IPC and the metrics of *-M* use only the spans that have all their inputs.

	Whatever was lost is named, and the exit status is then 1; see LOSSES.
	JSON then ends with a row for each loss: _loss_ (its kind), _lost_ (how many),
	_uid_, _label_, _message_.

	JSON: _pid_, _tid_, _label_, _region_, _event_, _unit_, _count_, _dropped_,
	_min_, _mean_, _p50_, _p99_, _p999_, _max_, _sum_, _overhead_, _ipc_, _uid_,
	_threads_, _time_ns_, _buckets_, _modes_, _pmu_, _dropped_other_thread_,
	_dropped_unpaired_ (both are part of _dropped_).

*top* [*--pid* _PID_] [*--merge*] [*--services*|*--cgroups* _PATTERN_] [*-e* _EVENTS_] [*-M* _METRICS_] [*-C* _CPUS_] [*-i* _MS_] [*-n* _N_]
	A full-screen view of the counters free on each CPU, memory bandwidth (or the
	feed of *-e*), each region's recent spans with the leading cause of its slow
	ones, the places and code where those lost most, and leases and feeds. A cause that matters little is in brackets. The
	arrows choose a region and scroll, *Enter* opens and closes its worst spans,
	*s* sorts by name, time lost, p99.9, maximum or spans, */* filters by label,
	region, thread, service, event or cause, *Esc* clears the filter, *m* merges threads, *a* shows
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
	fresh samples at both ends.

	The kernel detaches counters from a setuid program. If that is the command, it
	gets no count. If it is a child, the count is marked as partial when the kernel's
	own time in user mode is over twice the counters' plus 50 ms. A smaller share goes
	unseen, as does any under *-p* if the process had children at the attach. With
	*-I*, only the interval in which that child is waited for is marked.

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
	The attach waits up to a second for threads that may be in the middle of starting
	another. If one takes longer and a new thread appears, there is no count.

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
	the right *cgroups*; _feeds.md_, in pmud's documentation, has the details.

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
	_leases.md_, in pmud's documentation, has the rules.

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
	Prints the series of PROMETHEUS below once, but for *pmud_up* and the feed's. It
	has nothing to do with the formulas of *-M*. It keeps no state, so its histograms
	fall at a reset, and when the daemon forgets ended regions. The daemon keeps the
	spans of a live process's ended leases, and of a live master's ended workers. Any
	loss makes the exit status 1.

*export* [*--listen* _ADDR_:_PORT_] [*-e* _EVENTS_] [*-M* _METRICS_] [*-C* _CPUS_] [*--cgroups* _PATTERN_]
	Serves those series at _/metrics_, on 127.0.0.1:9841 by default, to anyone who can
	connect. Its histograms and totals never fall. It adds a feed: of _EVENTS_, or
	else of memory bandwidth where the machine counts that. *--cgroups* adds the
	cgroups that match. *pmud-export.service* runs it as a user who may see all regions.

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

	The daemon measures those costs at its start, each as the lower quartile of up to
	16 trials: a first write to anonymous memory, a timer's interrupt that wakes
	nobody, *getppid*(2), an inline read of *cycles*, and what *cycles* and
	*instructions* add to a switch to another thread and back. The last two are of
	the dearest kind of core, and null where nothing can be read inline.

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
	_scopes_method_, _hardware_events_, and the array _threads_. Each of those has
	*tid*, *gets_counters*, *switch_rate*, *span_rate* and *overhead* (0.01 is 1%).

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
documentation, has the statistics of *diff*.

*--save* replaces its file in one step, after it has read the new report back. A
command that fails or crashes is saved, with its exit code. The file has labels, the
names of threads and services, the frames of stacks, and user and process numbers.
It has no host name, command line or bytes of a stack. Beyond about 200,000 frames
it keeps only those of places. *--load* with *-M* works metrics out anew, which
needs the same kind of machine, as many CPUs, and inputs that cover the same spans.

The file is one JSON object in UTF-8, with a row on each line. It may be reformatted,
and rows may be removed. Figures that no longer add up are refused.

_format_, _version_, _made_by_, _kind_
	"pmud-report"; 1; pmuctl's version; *regions*, or *counts* from *stat*.

_machine_
	_architecture_, _cpu_id_ and _pmus_, which tell kinds of machine apart; _cpus_
	and _kernel_.

_time_ns_, _exit_code_, _lost_
	When it was made, how the command ended, and what was lost: a number for each
	kind that is not 0, and _notes_ on the programs.

_rows_
	Each has a _target_, with its _kind_, and a _counter_. Values are raw: multiply by
	the counter's _scale_ for its _unit_. A region's row has _spans_: _count_, _sum_,
	_min_, _max_, _dropped_, _runs_, and _buckets_ as [low, high, count]. Its
	_adds_up_ is false if the thread wrote while they were copied. The first counter's
	row has _slow_: causes, places and worst spans. A row of counts has _count_,
	_elapsed_ns_, the _share_ of the time that was counted, and _runs_.

_metrics_
	The results of *-M*.

A whole number from 2^53 on is a string of digits, and a name that is not printable
UTF-8 is {"hex": "..."}. A file has at most 32 MiB, 20,000 rows, 400,000 objects and
4,000,000 values; save more regions than that with *--merge*.

Every later release opens these files whole. Keys are only added, and a reader skips
those that it does not know. The version rises only where that would give a wrong
number, and a newer one, or an unknown kind of target or cause, is refused.

# THE OUTPUT OF EXPLAIN

Each region gets a _finding_:

_even_
	The worst span is under 1.25 times typical; or under twice, and the excess is
	below 1% of all spans' sum. No cause is named.

_nearly-even_
	The excess is below 1% of that sum, or the leading cause's spans average under
	1.5 times typical. *top* shows the cause in brackets.

_uneven_
	Otherwise. Only this has a leading cause, and advice.

_none-slow_
	No span is slow, but the worst is over twice typical: threads differ, or an
	interval was quiet.

_too-few_, _no-spans_, _unread_
	There are under 5 spans; there are none; or the slow ones could not be read,
	since their thread kept writing them or died while it did.

Advice is given once, for the leading cause and any with 15% of the excess, unless it
took under 1 ms in all or none of its spans reached 100 us. The text has the five
worst spans, the worst of each cause with advice, and recent ones if those are over a
minute old. It has up to three places for a cause, each with up to 8 frames. Regions
whose longest span and time lost are under 1 ms, or under 1% of the worst region's
loss, share one line. _REGION_ and *--json* show more.

Spans are judged on the first event. If that is *task-clock*, time off the CPU is no
part of the excess. If it is *cycles* or *instructions*, only *more-instructions* and
*stalls* are told apart, and with any other but *ticks* the cause is *unknown*. An
interval's totals are exact, but it lists only the spans that the region has kept,
and its "up to" for a place is an upper bound: the lesser of that place's longest
wait of all time and the interval's longest span.

In JSON, times are in nanoseconds, and these keys need a word:

_pid_, _threads_
	Null for several processes; how many threads' regions were merged.

_event_, _unit_, _judged_
	The event that spans are judged on; the unit of _excess_; the part of _count_
	that has been judged.

_typical_
	The medians of all time, by event.

_causes_
	The largest first. _excess_ is the sum of the cause's shares, _late_ its part
	before the spans began, and _elsewhere_ its part at no place. _count_, _mean_ and
	_most_risen_ describe the spans in which it had the largest share.

_worst_
	Up to 48 spans, the worst first. _time_ns_ is a span's end, _recent_ means within
	a minute, and _values_ are by event.

_slow_thread_
	The _pid_, _tid_, _count_ and _p50_ of the slowest thread whose median is over
	twice the region's, in 5 spans or more.

_lost_stacks_, _why_no_stacks_
	How many stacks were lost or could not be unwound, or null if nobody watched; why
	a process could not be watched.

_blocked_may_be_preempted_
	Some of *blocked* was measured without the recorder.

_places_
	_count_ slow spans lost _excess_ there, and one of them _longest_. _object_ is the
	lock, file or socket, or a pause of Python's. _in_fault_ says that the thread
	blocked in a page fault. _waker_ and _rival_ have _pid_, _tid_ and _name_; there is
	no waker if timers or devices ended all the waits, and _other_wakers_ says whether
	others ended some. A frame has an _offset_ if it has no function, and a last frame
	with _cut_ stands for those that are not known.

*--folded* has a line for each label;region;outer;inner;[call];[cause]. Time with no
stack has the frame [no stack], so a region's lines add up to its excess. In *--trace*,
a span is a slice on its thread with the keys of _worst_, and has up to 32 slices for
its waits and samples. Its times count from _otherData.origin_ns_, a midnight in UTC.

# LOSSES

*regions*, *explain*, *metrics* and *export* name each loss on standard error, and
*top* in its table LOST. A saved report keeps it, and it fails *diff*. An interval
shows only new losses. The first 12 name their program. Each kind has a series, in
which the label _reason_ tells several kinds apart:

_bad_name_, _too_many_names_, _no_room_ (pmud_spans_unplaced_total)
	Spans whose name is empty or has over 127 bytes; whose name came after the
	process's first 1,024; or for whose region *ulimit -f*, *-v* or *-l* left no room.
	The reasons are *bad-name*, *too-many-names* and *no-room*.

_refused_processes_ (pmud_processes_refused_total)
	Processes that the daemon refused, or that could make no file for their regions.

_named_events_ (pmud_named_events_missed_total)
	Times that a thread lacked the events that *PMUD_EVENTS* names, and recorded only
	*ticks*.

_unstable_ticks_ (pmud_spans_untimed_total)
	Spans whose times were dropped, since the TSC could not be trusted.

_stalled_ (pmud_spans_stalled_total)
	Spans, once for each event, that were dropped since a counter stood still.

_invalid_regions_, _regions_over_quota_, _unmapped_regions_ (pmud_regions_unread_total)
	Regions that the program has written over; that are beyond its user's quota
	*memory*; or that pmuctl could not map, for *ulimit -n* or _vm.max_map_count_.
	The reasons are *invalid*, *over-quota* and *unmapped*.

_missed_regions_ (pmud_regions_lost_total)
	Processes and leases that came and went while pmuctl was too far behind.

_connections_ (pmud_connections_lost_total)
	Times without the daemon, during which regions may have come and gone unseen.

_reset_ (pmud_spans_reset_total)
	Spans that a reset removed between two intervals or scrapes, before they were
	read. This loss does not change the exit status.

_no_series_ (pmud_spans_left_out_total)
	Spans, once for each event, for which the exporter had no room.

# PROMETHEUS

A region's series have the labels _service_, _container_, _pod_uid_, _user_, _label_,
_region_ and _event_, and _modes_ if the event's name does not show them.

pmud_region_span, pmud_region_dropped_total
	The histogram of the spans, in events or nanoseconds; the dropped spans. The 72
	bounds are fixed, two to each power of two up to 2^36 - 1, so a quantile is
	within a half of the true value.

pmud_region_slow_spans_total, pmud_region_slow_excess_total
	The slow spans and their excess, by _cause_.

pmud_regions_left_out
	Events of regions for which there was no room, or whose name another encoding has.

pmud_leases, pmud_feeds, pmud_regions, pmud_clients, pmud_feed_counters, pmud_up
	As in *status*; whether the daemon answers.

pmud_user_leases, pmud_user_lease_gaps, pmud_user_feeds
	By _user_ and _label_, and where they apply _method_ and _state_.

pmud_grants_total, pmud_refusals_total
	Since pmud_start_time_seconds; refusals by _reason_.

pmud_cpu_counters, pmud_cpu_counters_free
	As in *cpus*, by _cpu_ and _pmu_.

pmud_feed_total, pmud_feed_level, pmud_feed_gaps_total
	The exporter's feed, by _event_, _unit_, and _socket_ or _cpu_; its gaps.

pmud_region_metric, pmud_feed_metric
	The metrics of *-M* since the last scrape, by _metric_ and _unit_; at most 10,000
	of regions.

pmud_cgroup_total, pmud_cgroup_unattributed_total
	By _cgroup_ and _event_, with *task-clock* in seconds; what was counted for no
	known cgroup. A cgroup's series end five minutes after it has gone.

pmud_cgroup_lost_records_total, pmud_cgroup_gaps_total, pmud_cgroups_left_out_total, pmud_cgroups_up
	What was lost; whether over 10,000 cgroups match; whether the daemon counts them.

_service_ is the process's innermost systemd unit, other than a login session.
_container_ is the first 12 digits of the id under Docker, podman, containerd and
CRI-O, and the name under LXC, Proxmox, systemd-nspawn and ECS, or outer/inner if
nested. For any other cgroup that is not systemd's, it is the path. A cgroup that a
service or container makes for its parts counts as the whole. A value of over 63 bytes
is cut, and ends in a hash.

Series are limited to 8 MiB of text for a user, which is about 800, and 32 MiB in all.
Beyond that the exporter forgets the longest unused series that has no region and has
been scraped. For another program's series it does so only after an hour, or if the
old one's program has over half of the user's room. Failing that, the new series is
left out, and its spans are counted.

# METRICS

A metric is a named formula over events, and a group is a name for several.
*-M* shows them in *stat*, *watch*, *regions*, *explain*, *top* and *export*.
*events --metrics* lists this machine's, and _events.md_, in pmud's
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
	*epoll_wait*(2), *poll*(2), *select*(2) or one of their variants to the loop's next such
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

*pmud*(8), *pmud.conf*(5), *pmud-events*(5), *libpmud*(3), *perf-stat*(1)
