/* SPDX-License-Identifier: GPL-2.0-or-later */
/* RAPL, and the uncore of Skylake's desktop parts. */
/* clang-format off */
#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/exec-all.h"
#include "qemu/timer.h"
#include "lab-shared.h"
/* clang-format on */

/* Energy and uncore events follow the machine's clock. rdmsr and wrmsr end their block, so that is exact. */
static uint64_t microseconds(CPUX86State *env)
{
        allow_io(env);
        return qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL) / 1000;
}

/* In units of 2^-14 J. Linux ignores a domain that reads 0. */
static bool read_energy(struct access *access, unsigned watts)
{
        return read_only(access, (uint32_t)(1 + (microseconds(access->env) * watts << 14) / 1000000));
}

static bool energy_msr(struct access *access)
{
        switch (access->number) {
        case 0x606:
        case 0xc0010299: /* the units of time, energy and power */
                return read_only(access, 10 << 16 | 14 << 8 | 3);
        case 0x611:
        case 0xc001029b: /* the package */
                return read_energy(access, 10);
        case 0x639: /* its cores */
                return read_energy(access, 5);
        case 0x619: /* memory */
                return read_energy(access, 2);
        default:
                return false;
        }
}

#define CBOXES 4
#define CBOX_COUNTERS 4
#define UNCORE_WIDTH 44

struct uncore_counter {
        uint64_t select, value, settled_us;
};

/* Event N counts N in each microsecond, and the uncore's clock 800. */
static bool transfer_uncore(struct access *access, struct uncore_counter *counter, bool selector, bool clock)
{
        uint64_t now = microseconds(access->env);

        if (counter->select & SELECT_ENABLE)
                counter->value += (now - counter->settled_us) * (clock ? 800 : counter->select & 0xff);
        counter->value %= BIT_ULL(UNCORE_WIDTH);
        counter->settled_us = now;
        return transfer(access, selector ? &counter->select : &counter->value);
}

/* Linux uses these from one CPU at a time, so they need no lock. */
static bool uncore_msr(struct access *access)
{
        static struct uncore_counter cboxes[CBOXES][CBOX_COUNTERS], arbiter[2], clock;
        unsigned box = extract32(access->number, 4, 2), at = access->number & 0xf;

        switch (access->number) {
        case 0x394 ... 0x395:
                return transfer_uncore(access, &clock, access->number == 0x394, true);
        case 0x3b0 ... 0x3b3:
                return transfer_uncore(access, &arbiter[at % 2], at >= 2, false);
        case 0x700 ... 0x73f: /* in each box, selectors from 0 and counters from 6 */
                if (at < CBOX_COUNTERS)
                        return transfer_uncore(access, &cboxes[box][at], true, false);
                return at - 6 < CBOX_COUNTERS && transfer_uncore(access, &cboxes[box][at - 6], false, false);
        default:
                return false;
        }
}

bool lab_uncore_msr(struct access *access)
{
        return energy_msr(access) || uncore_msr(access);
}
