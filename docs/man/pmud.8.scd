pmud(8)

# NAME

pmud - lease hardware performance counters to threads

# SYNOPSIS

*pmud* [_OPTIONS_]

*pmud* [_OPTIONS_] *--* _COMMAND_...

# DESCRIPTION

*pmud* opens performance counters for programs that may not call
*perf_event_open*(2) themselves. It decides who may count, by *pmud.conf*(5),
and keeps a _ledger_ of who holds which counter. Programs use it through
*libpmud*(3), and people through *pmuctl*(1).

A _lease_ is a set of counters held by one thread, which gets all that it asked
for or none. They are never multiplexed. The thread reads them from their
registers, and the daemon takes no part in a read. A lease ends when it is
closed or revoked, or when its thread ends or its process execs.

A _feed_ is a set of counters that belong to a socket or a CPU. The daemon counts
them once, and publishes samples to each subscriber in shared memory.

A _command's counters_ follow the program that *pmuctl stat* runs, and its children.
They are listed and charged like a lease, but may be multiplexed. They end with
that *pmuctl*. Revoking them stops the counters, and not the command.

Clients send the names of events, and the daemon encodes them. It grants no
sampling, tracepoints or breakpoints, and no lease on another process's thread.

## As a service

*pmud.socket* starts *pmud.service* at the first connection. It runs as the user
*pmud*, with *CAP_PERFMON*, and *CAP_BPF* for the recorder. It keeps *CAP_SYS_ADMIN* too only where
_kernel.perf_event_paranoid_ accepts nothing less, as Debian's level 3 does.

Root and the members of the group *pmu* are served:

```
sudo systemctl enable --now pmud.socket
sudo usermod -aG pmu "$USER"    # then log in again
pmuctl check
```

Leases, commands' counters and feeds are kept in systemd's file descriptor store, so
they outlive a restart or a crash of the daemon. *systemctl stop* empties that store.

The daemon serves only programs that have its own protocol number. It drops what a
daemon with another number has stored, and logs that once. Those leases count on
as after *systemctl stop*; restart their programs.

A container needs only _/run/pmud_ mounted into it.

## As a private instance

With *--* _COMMAND_, *pmud* listens on a socket of its own, runs _COMMAND_ with
*PMUD_SOCKET* set, and ends when it does. That needs no installation, no systemd
and no root; without root it offers what the kernel allows that user. It reads a
configuration file only if *--config* names one.

## The kernel's switches

At its start the daemon lets programs read the registers of their own counters.
It never lowers a switch, at its exit neither. Where a switch stays off, leases
are served by *read*(2).

[[ x86-64
:[ _/sys/bus/event_source/devices/cpu/rdpmc_, from 0 to 1
|  arm64, RISC-V
:  _/proc/sys/kernel/perf_user_access_, from 0 to 1
|  ARMv7
:  _/sys/module/pmud/parameters/cpus_, if the *pmud* module is loaded

# OPTIONS

*--socket* _PATH_
	Listen there. The socket of a daemon that has died is taken over; one that is
	in use is an error.

*--config* _FILE_
	Read the policy from _FILE_, which must exist.

*--allow*=*all*|_USER_|*@*_GROUP_
	Give these users every right of *pmud.conf*(5) but *observe* and
	*other-processes*, on top of what the file gives. That includes counting kernel
	mode, interrupts, whole CPUs, cgroups and energy.
	It takes a list with commas, and may be repeated.

*--sysroot* _DIR_
	Look for PMUs in _DIR/sys_ and _DIR/proc_. Counters are still opened in the
	running kernel.

*--no-switch*
	Leave the kernel's switches as they are.

*--set-switches*[=_USER_]
	Turn the kernel's switches on, let _USER_'s group read the x86 one, hand the
	ARMv7 module's parameter to _USER_, copy the ids of a few tracepoints, send
	the scopes of the processes that run already to the socket, and
	exit. The service runs this as root before it starts the daemon.

*--check-config*
	Check the configuration file, and exit. An error names its line.

*-v*, *--verbose*
	Log each grant and refusal in a private instance too, which otherwise logs only
	warnings and errors.

*-V*, *--version*
	Print the version.

*-h*, *--help*
	List the options.

# SIGNALS

*SIGHUP*
	Read the configuration again. If it has an error, the policy in force stays.
	A private instance without *--config* passes the signal on to its command.

*SIGTERM*, *SIGINT*, *SIGQUIT*
	Exit. A private instance passes them on to its command.

# LOG

The daemon logs to the journal under systemd, and otherwise to standard error.
An entry for a grant, a refusal or a revocation has the fields *PMUD_ACTION*
(*granted*, *refused*, *revoked*), *PMUD_KIND*, *PMUD_ID*, *PMUD_UID*,
*PMUD_PID*, *PMUD_LABEL*, *PMUD_EVENTS* and *PMUD_REASON*. Each action is logged
at most 50 times in 10 seconds for one user.

```
journalctl -u pmud PMUD_ACTION=refused PMUD_UID=1000
```

# ENVIRONMENT

*PMUD_EVENTS_DIR*
	Where to look for event files, in place of _/etc/pmud/events_.

*PMUD_TABLES_DIR*
	Where to look for the vendors' tables, in place of _/usr/share/pmud/events_.
	If it is empty, none are read.

# FILES

_/run/pmud/pmud.sock_
	The socket, of type *SOCK_SEQPACKET*. Everybody may connect.

_/run/pmud/tracepoints_
	The ids behind *interrupts* and *softirqs*, for a daemon that may not read
	_/sys/kernel/tracing_. *--set-switches* writes it.

_/etc/pmud.conf_
	The policy. A build for another prefix than _/usr_ has it in _PREFIX/etc_.

_/etc/pmud/events/_
	More events and metrics; see *pmud-events*(5).

_/usr/share/pmud/events/_
	The vendors' tables, from the package *pmud-events*. Event files outrank them.

# EXIT STATUS

0 after *SIGTERM* or *SIGINT*, 1 if the daemon cannot start or the configuration
has an error, and 2 for bad usage.

With a command, the status is the command's: 128 plus the signal if one ended
it, 127 if it was not found, and 126 if it could not be run.

# EXAMPLES

Run one program with counters, without installing anything:

```
pmud -- ./forwarder
```

The same where only root may count, with the program run as yourself:

```
sudo pmud --allow="$USER" -- runuser -u "$USER" -- ./forwarder
```

# SEE ALSO

*pmuctl*(1), *libpmud*(3), *pmud.conf*(5), *pmud-events*(5), *perf_event_open*(2)
