/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A core PMU for QEMU's x86 emulator, with its overflow NMI, complete enough for Linux's own Intel and AMD
 * drivers. The processor's family and model choose the chip. The files here are compiled into QEMU, hence the
 * licence.
 *
 * QEMU runs translated blocks of instructions, each at one privilege level. Every CPU has a "budget" for
 * each mode, user and kernel, and a block takes its length off that when it starts. Counters are worked out
 * from what has been spent, and only when somebody looks ("settling"). The budgets are set to run out no
 * later than the next overflow, and a block that finds its budget spent settles first.
 *
 * A program in the guest can make the core PMU behave as a hypervisor's does, by two leaves of CPUID.
 */
/* clang-format off */
#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/exec-all.h"
#include "exec/helper-proto.h"
#include "hw/boards.h"
#include "hw/i386/apic_internal.h"
#include "qemu/main-loop.h"
#include "qemu/timer.h"
#include "sysemu/cpu-timers.h"
#include "tcg/helper-tcg.h"
#include "lab-shared.h"
/* clang-format on */

#define CPUS_MAX 8
#define GENERAL_MAX 8
#define FIXED_MAX 4
#define FIXED_BIT 32 /* of fixed counter 0, in the global control and status registers */
#define WIDTH 48
#define RANGE BIT_ULL(WIDTH)
#define BUDGET_MAX BIT_ULL(28)

/* Rates are in sixteenths of an event for each instruction. */
#define RATE_ONE 16
/* No chip has this event. It counts so fast that a test can see a 48-bit counter overflow. */
#define EVENT_FAST 0xee
#define RATE_FAST ((uint64_t)RATE_ONE << 24)

#define SELECT_USER BIT_ULL(16)
#define SELECT_KERNEL BIT_ULL(17)
#define SELECT_INTERRUPT BIT_ULL(20)
#define GLOBAL_METRICS BIT_ULL(48)

/* These leaves of CPUID take a setting in ECX, for all CPUs. tests/harness/virtual.h has their other half. */
#define LEAF_TRAP 0x4c414200  /* the nanoseconds that each access to the core PMU takes */
#define LEAF_STALL 0x4c414201 /* the code of the event whose counters stand still; 0 for none */
#define EVERY_EVENT 0x100

static uint32_t trap_ns, stalled_event;

static const struct chip {
        unsigned family, model;
        unsigned version, general, fixed; /* as CPUID tells them */
        bool amd;
        bool hybrid; /* the first half of the CPUs are P cores, with two general and one fixed counter more */
        bool metrics; /* it has the register of topdown fractions */
        bool narrow;  /* counters take writes of 32 bits only, so Linux makes them overflow every 2^31 */
} chips[] = {
        { 6, 94, 4, 4, 3, .narrow = true },   /* Skylake */
        { 6, 143, 5, 8, 4, .metrics = true }, /* Sapphire Rapids */
        { 6, 151, 5, 6, 3, .hybrid = true },  /* Alder Lake */
        { 25, 17, 2, 6, .amd = true },        /* Zen 4 */
};

struct counter {
        unsigned bit; /* in the global registers */
        uint64_t select;
        uint64_t value, sixteenths;
};

static struct core {
        const struct chip *chip;
        bool efficient, metrics;
        unsigned n_general, n_counters;
        struct counter counters[GENERAL_MAX + FIXED_MAX]; /* the general ones first */
        uint64_t fixed_control, control, status;
        int64_t granted[N_MODES]; /* the budgets as they were last set */
} cores[CPUS_MAX];

static const struct chip *chip_of(const CPUX86State *env)
{
        unsigned family = extract32(env->cpuid_version, 8, 4) + extract32(env->cpuid_version, 20, 8);
        unsigned model = extract32(env->cpuid_version, 4, 4) | extract32(env->cpuid_version, 16, 4) << 4;

        for (const struct chip *chip = chips; chip < chips + ARRAY_SIZE(chips); chip++)
                if (chip->family == family && chip->model == model)
                        return chip;
        fprintf(stderr, "the lab has no PMU for family %u, model %u; see docs/lab.md for --cpu\n", family,
                model);
        exit(1);
}

static struct core *core_of(CPUX86State *env)
{
        int index = env_cpu(env)->cpu_index;
        struct core *core = &cores[index];

        if (core->chip)
                return core;

        const struct chip *chip = core->chip = chip_of(env);
        bool big = chip->hybrid && 2 * index < current_machine->smp.cpus;

        core->efficient = chip->hybrid && !big;
        core->metrics = chip->metrics || big;
        core->n_general = chip->general + (big ? 2 : 0);
        core->n_counters = core->n_general + chip->fixed + big;
        for (unsigned i = 0; i < core->n_counters; i++)
                core->counters[i].bit = i < core->n_general ? i : FIXED_BIT + i - core->n_general;
        core->control = chip->amd ? 0 : BIT_ULL(core->n_general) - 1;
        return core;
}

/* A fixed counter's four control bits, in the layout of a general counter's selector. */
static uint64_t selector_of(const struct core *core, const struct counter *counter)
{
        static const uint64_t events[FIXED_MAX] = { 0x00c0, 0x003c, 0x013c, 0x01a4 };

        if (counter->bit < FIXED_BIT)
                return counter->select;

        unsigned number = counter->bit - FIXED_BIT, bits = core->fixed_control >> 4 * number;
        return events[number] | SELECT_ENABLE | (bits & 1 ? SELECT_KERNEL : 0) |
               (bits & 2 ? SELECT_USER : 0) | (bits & 8 ? SELECT_INTERRUPT : 0);
}

static bool is_enabled(const struct core *core, const struct counter *counter, enum mode mode)
{
        uint64_t select = selector_of(core, counter);

        return (core->control & BIT_ULL(counter->bit)) && (select & SELECT_ENABLE) &&
               (select & (mode == USER ? SELECT_USER : SELECT_KERNEL));
}

static bool is_stalled(const struct core *core, const struct counter *counter)
{
        uint32_t event = qatomic_read(&stalled_event);

        return event == EVERY_EVENT || (event && event == (selector_of(core, counter) & 0xff));
}

static uint64_t rate_of(const struct core *core, const struct counter *counter, enum mode mode)
{
        uint64_t select = selector_of(core, counter);
        uint64_t cycles = RATE_ONE * (icount_enabled() ? icount_to_ns(1) : 1);
        unsigned event = select & 0xff;

        if (!is_enabled(core, counter, mode) || is_stalled(core, counter))
                return 0;
        /* On a real chip, event 0 on a general counter counts nothing either. */
        if (event == 0)
                return 0;
        if (event == EVENT_FAST)
                return RATE_FAST;
        if (event == 0xc0)
                return RATE_ONE;
        if (event == (core->chip->amd ? 0x76 : 0x3c))
                return cycles;
        if (event == (core->chip->amd ? 0xc2 : 0xc4)) /* branches */
                return RATE_ONE / 4;
        if (event == 0xa4 && !core->chip->amd) /* issue slots */
                return 4 * cycles;
        return 1;
}

static void raise_overflow(CPUX86State *env, const struct core *core)
{
        uint32_t *entry = &APIC_COMMON(env_archcpu(env)->apic_state)->lvt[APIC_LVT_PERFORM];
        uint32_t could_do_io = env_cpu(env)->can_do_io;

        qemu_mutex_lock_iothread();
        if (!(*entry & APIC_LVT_MASKED) && extract32(*entry, 8, 3) == APIC_DM_NMI) {
                /* Intel's masks itself, until the handler has run. */
                *entry |= core->chip->amd ? 0 : APIC_LVT_MASKED;
                allow_io(env);
                cpu_interrupt(env_cpu(env), CPU_INTERRUPT_NMI);
                env_cpu(env)->can_do_io = could_do_io;
        }
        qemu_mutex_unlock_iothread();
}

/* Brings the counters up to now. */
static void settle(CPUX86State *env, struct core *core)
{
        bool interrupt = false;

        for (struct counter *counter = core->counters; counter < core->counters + core->n_counters;
             counter++) {
                for (enum mode mode = KERNEL; mode < N_MODES; mode++)
                        counter->sixteenths += (core->granted[mode] - env->lab_pmu_budget[mode]) *
                                               rate_of(core, counter, mode);
                counter->value += counter->sixteenths / RATE_ONE;
                counter->sixteenths %= RATE_ONE;
                if (counter->value >= RANGE) {
                        counter->value %= RANGE;
                        core->status |= BIT_ULL(counter->bit);
                        interrupt |= (selector_of(core, counter) & SELECT_INTERRUPT) != 0;
                }
        }
        memcpy(core->granted, env->lab_pmu_budget, sizeof(core->granted));
        if (interrupt)
                raise_overflow(env, core);
}

/* Each mode gets half of what is left before the nearest overflow, since both may spend theirs. */
static void set_budgets(CPUX86State *env, struct core *core)
{
        for (enum mode mode = KERNEL; mode < N_MODES; mode++) {
                uint64_t budget = BUDGET_MAX;

                for (const struct counter *counter = core->counters;
                     counter < core->counters + core->n_counters; counter++) {
                        uint64_t rate = rate_of(core, counter, mode);

                        if (rate > 0)
                                budget = MIN(budget, (RANGE - counter->value) * (RATE_ONE / 2) / rate);
                }
                env->lab_pmu_budget[mode] = core->granted[mode] = budget;
        }
}

void helper_lab_pmu_spent(CPUX86State *env)
{
        settle(env, core_of(env));
        set_budgets(env, core_of(env));
}

/* Lets time pass, in which no instruction runs. The instruction that calls this must end its block. */
static void spend_time(CPUState *cpu, uint32_t ns)
{
        if (!icount_enabled()) {
                for (int64_t end = get_clock() + ns; get_clock() < end;)
                        continue;
                return;
        }

        /* With -icount, the clock is `icount_budget` less these two, which last until the next timer. */
        uint16_t *near = &cpu_neg(cpu)->icount_decr.u16.low;
        int64_t steps = ns / icount_to_ns(1);
        int64_t from_extra = MIN(steps, cpu->icount_extra), from_near = MIN(steps - from_extra, *near);

        cpu->icount_extra -= from_extra;
        *near -= from_near;
        cpu->icount_budget += steps - from_extra - from_near;
}

/*
 * What a hypervisor adds to an access: time that no counter counts. KVM also counts each instruction that it
 * emulates by itself, so even a counter that stands still does not stay at 0.
 */
static void trap(CPUX86State *env, struct core *core)
{
        uint32_t ns = qatomic_read(&trap_ns);

        if (ns)
                spend_time(env_cpu(env), ns);
        for (struct counter *counter = core->counters; counter < core->counters + core->n_counters; counter++)
                if (is_stalled(core, counter) && is_enabled(core, counter, USER))
                        counter->sixteenths += RATE_ONE;
}

/* Four fractions of 255 that add up, once any slots have been counted. */
static uint64_t topdown_fractions(const struct core *core)
{
        return core->counters[core->n_counters - 1].value ? 0x4f302060 : 0;
}

/* Like the chip, it faults on a counter that this core lacks. */
static struct counter *find_counter(CPUX86State *env, bool fixed, uint32_t number, uintptr_t caller)
{
        struct core *core = core_of(env);

        if (number >= (fixed ? core->n_counters - core->n_general : core->n_general))
                raise_exception_ra(env, EXCP0D_GPF, caller);
        return &core->counters[(fixed ? core->n_general : 0) + number];
}

static void answer(CPUX86State *env, uint64_t value)
{
        env->regs[R_EAX] = (uint32_t)value;
        env->regs[R_EDX] = value >> 32;
}

void helper_lab_pmu_rdpmc(CPUX86State *env)
{
        uint32_t index = env->regs[R_ECX];
        struct core *core = core_of(env);

        if ((env->hflags & HF_CPL_MASK) && !(env->cr[4] & CR4_PCE_MASK))
                raise_exception_ra(env, EXCP0D_GPF, GETPC());

        const struct counter *counter =
                index == BIT(29) && core->metrics
                        ? NULL
                        : find_counter(env, index & BIT(30), index & ~BIT(30), GETPC());
        trap(env, core);
        settle(env, core);
        answer(env, counter ? counter->value : topdown_fractions(core));
}

static bool transfer_count(struct access *access, bool fixed, uint32_t number)
{
        access->value %= RANGE;
        return transfer(access, &find_counter(access->env, fixed, number, access->caller)->value);
}

static bool transfer_selector(struct access *access, uint32_t number)
{
        return transfer(access, &find_counter(access->env, false, number, access->caller)->select);
}

static bool transfer_control(struct access *access, struct core *core)
{
        uint64_t known = core->metrics ? GLOBAL_METRICS : 0;

        for (unsigned i = 0; i < core->n_counters; i++)
                known |= BIT_ULL(core->counters[i].bit);
        if (access->write && (access->value & ~known))
                raise_exception_ra(access->env, EXCP0D_GPF, access->caller);
        return transfer(access, &core->control);
}

static bool acknowledge(struct access *access, struct core *core)
{
        core->status &= access->write ? ~access->value : UINT64_MAX;
        return read_only(access, 0);
}

static bool intel_core_msr(struct access *access, struct core *core)
{
        switch (access->number) {
        case 0xc1 ... 0xc8: /* the counters, taking 32 bits with their sign */
                access->value = (int32_t)access->value;
                return transfer_count(access, false, access->number - 0xc1);
        case 0x4c1 ... 0x4c8: /* the same, at their full width */
                return transfer_count(access, false, access->number - 0x4c1);
        case 0x186 ... 0x18d:
                return transfer_selector(access, access->number - 0x186);
        case 0x309 ... 0x30c:
                return transfer_count(access, true, access->number - 0x309);
        case 0x329:
                return read_only(access, core->metrics ? topdown_fractions(core) : 0);
        case 0x345: /* capabilities: full-width writes, and the topdown register */
                return read_only(access,
                                 (core->chip->narrow ? 0 : BIT(13)) | (core->chip->metrics ? BIT(15) : 0));
        case 0x38d:
                return transfer(access, &core->fixed_control);
        case 0x38e:
                return read_only(access, core->status);
        case 0x38f:
                return transfer_control(access, core);
        case 0x390:
                return acknowledge(access, core);
        default:
                return false;
        }
}

static bool amd_core_msr(struct access *access, struct core *core)
{
        switch (access->number) {
        case 0xc0010200 ... 0xc001020b: /* selectors and counters take turns */
                return access->number & 1 ? transfer_count(access, false, (access->number & 0xf) / 2)
                                          : transfer_selector(access, (access->number & 0xf) / 2);
        case 0xc0000300:
                return read_only(access, core->status);
        case 0xc0000301:
                return transfer_control(access, core);
        case 0xc0000302:
                return acknowledge(access, core);
        default:
                return false;
        }
}

bool lab_pmu_msr(CPUX86State *env, bool write, uintptr_t caller)
{
        struct access access = { env, env->regs[R_ECX], write,
                                 deposit64(env->regs[R_EAX], 32, 32, env->regs[R_EDX]), caller };
        struct core *core = core_of(env);

        settle(env, core);
        if ((core->chip->amd ? amd_core_msr : intel_core_msr)(&access, core))
                trap(env, core);
        else if (!lab_uncore_msr(&access))
                return false;
        if (write)
                set_budgets(env, core);
        else
                answer(env, access.value);
        return true;
}

void lab_pmu_cpuid(CPUX86State *env, uint32_t *eax, uint32_t *ebx, uint32_t *ecx, uint32_t *edx)
{
        struct core *core = core_of(env);
        const struct chip *chip = core->chip;
        uint32_t leaf = env->regs[R_EAX];

        if (leaf == LEAF_TRAP || leaf == LEAF_STALL) {
                uint32_t *setting = leaf == LEAF_TRAP ? &trap_ns : &stalled_event;

                settle(env, core);
                qatomic_set(setting, (uint32_t)env->regs[R_ECX]);
                set_budgets(env, core);
                *eax = leaf;
        } else if (chip->amd && leaf == 0x80000001)
                *ecx |= BIT(23); /* six counters, at their newer addresses */
        else if (chip->amd && leaf == 0x80000007)
                *edx |= BIT(14); /* RAPL */
        else if (chip->amd && leaf == 0x80000022) {
                *eax = 1; /* the global control and status registers */
                *ebx = chip->general;
                *ecx = *edx = 0;
        } else if (!chip->amd && leaf == 1)
                *ecx |= BIT(15); /* the register of capabilities */
        else if (!chip->amd && leaf == 0xa) {
                *eax = chip->version | chip->general << 8 | WIDTH << 16 | (7 + chip->metrics) << 24;
                *ebx = 0;
                *ecx = chip->version >= 5 ? BIT(chip->fixed) - 1 : 0;
                *edx = chip->fixed | WIDTH << 5 | (chip->version >= 5 ? BIT(15) : 0);
        } else if (chip->hybrid && leaf == 7 && (uint32_t)env->regs[R_ECX] == 0)
                *edx |= BIT(15);
        else if (chip->hybrid && leaf == 0x1a) {
                *eax = (core->efficient ? 0x20 : 0x40) << 24 | 1;
                *ebx = *ecx = *edx = 0;
        }
}

void lab_pmu_block_faults(CPUState *cpu, const TranslationBlock *block, int n_not_run)
{
        CPUX86State *env = cpu->env_ptr;
        struct core *core = core_of(env);
        enum mode mode = mode_of(block);

        /* A faulting rdpmc or wrmsr may have settled already, and counters never run backwards. */
        env->lab_pmu_budget[mode] = MIN(env->lab_pmu_budget[mode] + n_not_run, core->granted[mode]);
}
