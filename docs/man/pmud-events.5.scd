pmud-events(5)

# NAME

pmud-events - files that name events, recipes and metrics

# SYNOPSIS

_/etc/pmud/events/\*.json_

# DESCRIPTION

*pmud*(8) and *pmuctl*(1) read the files named _\*.json_ in _/etc/pmud/events_ and
the folders below it, or in *$PMUD_EVENTS_DIR*. They are in the format of *perf*(1).
The daemon reads them once, so restart it after a change. _events.md_, in pmud's
documentation, has examples.

A file is a list of entries, or an object with that list as *Events*, and with
*Cpus* to say which processors it is for.

A folder with a _mapfile.csv_ gives only the files for this CPU. Intel's _perfmon_
has a file for each kind of core of a hybrid chip. The mapfile or the file's name
must say which kind, or the file is left out.

The vendors' tables rank below these files. A program looks for them in
_../share/pmud/events_ from its own folder, if that _share_ belongs to root or to
the program's owner, and otherwise under its prefix. *$PMUD_TABLES_DIR* names
another folder, or none if it is empty.

# EVENTS

*EventName*, *BriefDescription*, *PublicDescription*
	The name, and its text in *pmuctl events*.

*EventCode*, *ExtSel*; *ConfigCode*; *EventidCode*
	The field _event_; all of _config_; the field _eventid_.

*UMask*, *UMaskExt*, *CounterMask*, *Invert*, *EdgeDetect*, *AnyThread*, *Equal*, *PortMask*, *FCMask*, *RdWrMask*, *NodeType*, *SliceId*, *ThreadMask*, *EnAllCores*, *EnAllSlices*
	The PMU's field of that meaning.

*MSRIndex*, *MSRValue*
	The field _offcore_rsp_, _offmodule_rsp_, _ldlat_ or _frontend_.

*Filter*
	More terms. In Intel's files it is *Filter0* or *Filter1*, and *FILTER_VALUE* is
	the value for that half of _config1_.

*RetirementLatencyMean*
	What _EVENT_*:R* stands for in a formula.

*Counter*, *CounterType*
	A fixed counter's placeholder becomes the kernel's code for it.

*Unit*, *Compat*
	The PMU or family, by default the core; a regular expression for its
	_identifier_ in sysfs.

*ScaleUnit*, *PerPkg*, *ArchStdEvent*
	As in perf.

*Cpus*
	A regular expression for the CPU, spelt as in _mapfile.csv_. This is pmud's own.

*Class*
	Events of one class can be joined with *+*, which ORs their codes. This is
	pmud's own. SiFive's classes are instruction commit, microarchitecture and
	memory system.

An entry is left out if pmud cannot honour all of it: a filter without a value, a
placeholder for a free-running counter or an unknown fixed one, or an unknown
member that holds a number other than 0. A warning gives the reason, for up to ten
entries of a file. The name is then refused with that reason, and no later source
supplies it. A broken PMU, alias or file is left out with one warning.

# RECIPES

A recipe is an entry with *Sum*, a list of addends. An addend is terms, or a pattern
for aliases with terms after it. *Unit* is the PMU's name without its number.
*BytesPerCount* replaces the alias's scale, and *BytesPerUnit* multiplies it.

The first recipe that fits the machine is used, and yours go before pmud's. One fits
only if every PMU of the family has every event.

# METRICS

A metric is an entry with *MetricName* and the formula *MetricExpr*. *MetricGroup*
has names with *;* between them. *ScaleUnit* is a factor and a unit, as in *100%*.
*Unit* names a kind of core, and *Compat* limits the metric to machines with such a
PMU. *MetricUnavailable*, in place of a formula, is the reason to show where no
other file defines that name.

A formula has these parts:

_A_ *if* _C_ *else* _B_; *|*; *^*; *&*; *<* *>*; *+* *-*; \* */* *%*; *-*_A_ *!*_A_
	The operators, from the loosest to the tightest. Truth is 1 or 0. Only the
	branch that the machine takes needs its events.

*cycles*, *page\\-faults*, *cpu@event\\=0x3c\\,cmask\\=1@k*
	An event's raw count. *@* stands for */*. A backslash goes before a hyphen or
	a comma, and may go before *=*.

Another metric's name
	Its value, before its *ScaleUnit*.

*duration_time*
	The seconds that were measured. In a lease it is *ticks*.

*min(A, B)*, *max(A, B)*, *d_ratio(A, B)*
	The lesser; the greater; _A_ divided by _B_.

*has_event(E)*, *source_count(E)*
	Whether the event can be counted for this target; on how many PMUs.

*aggr_nr(E)*
	How many counters the event's count adds up: 1 for a task, or else one for each
	PMU on each of its CPUs.

*strcmp_cpuid_str(ID)*
	Whether the CPU is that one; on Arm, in that revision or a later one.

*#smt_on*, *#core_wide*, *#target_cpu*, *#slots*, *#has_pmem*, *#system_tsc_freq*, *#num_cpus*, *#num_cpus_online*, *#num_cores*, *#num_dies*, *#num_packages*
	As in perf.

*scaled(E)*, *#system_wide*
	The count times the event's scale; 1 in a feed. These are pmud's own.

A broken formula spoils only the metrics that use it, and
*pmuctl events --metrics --json* gives its column.

# LIMITS

Event files
	1,024 files of 32 MiB, 4 folders deep; 64 members in an entry; 8 addends in a
	recipe.

A formula
	4,096 bytes, nested 64 deep, with names of 255 bytes.

A metric, with all that it refers to
	128 events, 4,096 terms, references 32 deep, and a chain of 512 operators. One
	*-M* takes 1,024 metrics and 64 passes.

sysfs
	4,096 PMUs and CPUs; for each PMU, 256 fields and 65,536 aliases of 510 bytes.

A device tree
	4 MiB, 32 levels and 1,024 PMUs.

# SEE ALSO

*pmuctl*(1), *pmud*(8), *perf-list*(1)
