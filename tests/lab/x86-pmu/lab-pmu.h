/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What QEMU calls in the files here. The script `hook-in` adds the calls. */
#pragma once

/* While a block is translated: these emit the code that counts its instructions. */
void lab_pmu_block_begins(const TranslationBlock *block);
void lab_pmu_block_ends(int n_instructions);
void lab_pmu_string_repeats(const TranslationBlock *block);

/* While a block runs. */
void lab_pmu_block_faults(CPUState *cpu, const TranslationBlock *block, int n_not_run);
void lab_pmu_check_int3(CPUX86State *env);
void lab_pmu_cpuid(CPUX86State *env, uint32_t *eax, uint32_t *ebx, uint32_t *ecx, uint32_t *edx);
/* False for a register that is not ours. `caller` is the return address into the block. */
bool lab_pmu_msr(CPUX86State *env, bool write, uintptr_t caller);
