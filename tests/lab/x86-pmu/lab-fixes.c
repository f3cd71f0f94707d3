/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Two changes to QEMU that are no part of the PMU. Without them, a boot may die, and takes longer. */
/* clang-format off */
#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/exec-all.h"
#include "exec/cpu_ldst.h"
#include "exec/helper-proto.h"
#include "sysemu/cpus.h"
#include "lab-shared.h"
/* clang-format on */

/*
 * Linux patches its own code, as at the first perf_event_open, by way of an int3. With a thread for each CPU,
 * QEMU can translate that int3 just as another CPU overwrites it, and keep the translation. Linux would die
 * of it.
 */
void lab_pmu_check_int3(CPUX86State *env)
{
        if (!(env->hflags & HF_CPL_MASK) && cpu_ldub_data(env, env->segs[R_CS].base + env->eip) != 0xcc) {
                tb_flush(env_cpu(env));
                cpu_loop_exit(env_cpu(env));
        }
}

/*
 * At each pause QEMU leaves its loop, so that another CPU can run. Linux spins on pause while it calibrates
 * its timers, with the others still halted, and those exits would take a third of a boot.
 */
void helper_lab_pmu_pause(CPUX86State *env, int length)
{
        for (CPUState *other = first_cpu; other; other = CPU_NEXT(other))
                if (other != env_cpu(env) && !cpu_thread_is_idle(other))
                        helper_pause(env, length);
}
