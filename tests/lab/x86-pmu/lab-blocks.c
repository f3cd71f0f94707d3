/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Emits the code by which a translated block takes its length off the budget; see lab-pmu.c. */
/* clang-format off */
#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/exec-all.h"
#include "exec/helper-proto.h"
#include "exec/helper-gen.h"
#include "tcg/tcg-op.h"
#include "lab-shared.h"
/* clang-format on */

static TCGv_i64 emit_load_budget(const TranslationBlock *block)
{
        TCGv_i64 budget = tcg_temp_new_i64();

        tcg_gen_ld_i64(budget, cpu_env, offsetof(CPUX86State, lab_pmu_budget) + 8 * mode_of(block));
        return budget;
}

/* Returns the subtraction, so that its amount can be filled in later. */
static TCGOp *emit_spend(const TranslationBlock *block, int64_t amount)
{
        TCGv_i64 budget = emit_load_budget(block);

        tcg_gen_sub_i64(budget, budget, tcg_constant_i64(amount));
        TCGOp *subtraction = tcg_last_op();
        tcg_gen_st_i64(budget, cpu_env, offsetof(CPUX86State, lab_pmu_budget) + 8 * mode_of(block));
        tcg_temp_free_i64(budget);
        return subtraction;
}

/* Each CPU's thread translates its own blocks. */
static __thread TCGOp *spends_block;

void lab_pmu_block_begins(const TranslationBlock *block)
{
        TCGv_i64 budget = emit_load_budget(block);
        TCGLabel *some_left = gen_new_label();

        tcg_gen_brcondi_i64(TCG_COND_GE, budget, 0, some_left);
        tcg_temp_free_i64(budget);
        gen_helper_lab_pmu_spent(cpu_env);
        gen_set_label(some_left);
        spends_block = emit_spend(block, 0);
}

void lab_pmu_block_ends(int n_instructions)
{
        tcg_set_insn_param(spends_block, 2, tcgv_i64_arg(tcg_constant_i64(n_instructions)));
}

/* QEMU runs a `rep` instruction anew for each element, and a chip retires it once. */
void lab_pmu_string_repeats(const TranslationBlock *block)
{
        emit_spend(block, -1);
}
