pmud.conf(5)

# NAME

pmud.conf - who may use performance counters, and how many

# SYNOPSIS

_/etc/pmud.conf_

# DESCRIPTION

*pmud*(8) reads its policy from this file at its start and on *SIGHUP*. Without
the file, every key has its default. After a change:

```
sudo pmud --check-config && sudo systemctl reload pmud
```

A new policy applies to new requests. What was granted stays until it is closed,
or ended with *pmuctl revoke*.

The file has *[*_section_*]* lines and _key_ *=* _value_ lines, in UTF-8. *#* and
*;* start a comment. A value may be quoted. In sections and keys, case makes no
difference, nor does the choice between a hyphen, an underscore and a space. A
line holds up to 198 bytes, without its comment.

An unknown key, section, user or group is an error. A file with an error is not
used at all: the daemon does not start, or keeps the policy that it has.

# [allow]

Each value is *all*, *none*, or a list of users and *@*groups, by name or by
number, with commas or spaces between them. The first line with a key replaces
its default, and further lines add to it, up to 64 names.

Root and the daemon's own user may do everything. A process's user and groups
are those that it had when it connected. Names are looked up when the file is
read.

*lease* = _LIST_
	Count one's own threads and commands, in user mode. The default is *@pmu*.

*kernel* = _LIST_
	Count kernel mode too, with *:k* and *:uk*. The default is *none*.
	*context-switches*, *cpu-migrations* and *cgroup-switches* do not need it,
	nor do *task-clock* and *cpu-clock*, which always count both modes, nor
	*page-faults*, *minor-faults* and *major-faults* with no modifier, which do too.

*interrupts* = _LIST_
	Count *interrupts* and *softirqs*. The default is *@pmu*.

*feeds* = _LIST_
	Read the counters of sockets and memory controllers. The default is *@pmu*.

*cpu-feeds* = _LIST_
	Count whole CPUs, whoever runs on them. The default is *none*.

*other-processes* = _LIST_
	Count any running process with *pmuctl stat -p*: other users', setuid ones and
	those in containers. It takes *lease* too. The default is *none*.

*cgroups* = _LIST_
	Count every service and container of the machine, by cgroup. The default is
	*none*. Each reader takes one of its user's *feeds*.

*energy* = _LIST_
	Read energy counters, which can betray what other programs compute. The
	default is *none*.

*observe* = _LIST_
	See other users' leases, feeds and regions. The default is *pmud-export*, the
	user of the Prometheus exporter.

# [counters]

*access* = *all*|*none*|_CPUS_
	The CPUs on which inline reads are granted, such as *0-3,8*. A thread that may
	run on any other is served by *read*(2). The default is *all*. _security.md_
	says what that does not prevent.

*reserve* = _N_
	General counters of each CPU that are left to other tools, from 0 to 32. The
	default is 0. The NMI watchdog's counter is allowed for without it.

*implicit-kernel* = *yes*|*no*
	Some PMUs cannot leave kernel mode out. With *yes*, the default, they serve an
	event without a modifier to users who lack *kernel*, and its description says
	that it counts kernel mode. With *no*, those users are refused.

*recorder* = *yes*|*no*
	With *yes*, the default, scopes get the operating system's events and their
	waits from a BPF program on the scheduler, where the kernel allows it. With
	*no*, their threads get perf's rings. *pmuctl status* says which it is.

# [feeds]

*min-interval-ms* = _N_
	The shortest time between two samples of a feed, from 1 to 60000. The default
	is 1. Each sample interrupts the CPUs that it reads.

# [quota]

Each limit is for one user, over all of that user's processes. A request beyond
it fails with *-EDQUOT*. *pmuctl status* shows what is in use.

*connections* = _N_
	Connections to the daemon; the threads of a process share one. The default is
	1024.

*leases* = _N_
	Leases. The counters of one *pmuctl stat* count as one. The default is 16384.

*feeds* = _N_
	Subscriptions to feeds. The default is 256.

*memory* = _SIZE_
	Shared memory that the daemon holds for the user, in bytes or with *K*, *M* or
	*G* (powers of 1024). A region is charged the most that it can take, which is
	about 8 KiB for each counter and 20 KiB more. A feed takes
	2 KiB for each kernel event that it reads. A client that is out of locked
	memory takes a page for each counter that it reads inline. The default is *3G*. Regions of
	ended leases and workers give way, oldest first, to whatever their user opens.
	A running program's new regions are never refused, but count against the next
	lease, feed or process, and *pmuctl*(1) reads no more of them than this.

	Apart from that, it bounds the regions that the daemon keeps for the user's
	*pmuctl*(1) while that is slow or stopped.

*region-files* = _N_
	Files that hold regions; the daemon keeps an fd for each. There is one for
	each process with scopes, each lease with regions, and each master's ended
	workers. The default is 32768.

# EXAMPLE

Everybody counts their own threads, one group counts kernel mode and whole CPUs
too, and one counter of each CPU is left to *perf*(1):

```
[allow]
lease = all
kernel = @adm
cpu-feeds = @adm

[counters]
reserve = 1

[quota]
leases = 512
memory = 64M
```

# SEE ALSO

*pmuctl*(1), *libpmud*(3), *pmud*(8)
