/*
 * A reader (see arch.h) for each CSR from 0xc00 on, since the number is part of csrr. <pmud/arch-riscv64.h>
 * has their calling convention. A reader fails if its slot is out of date, the register has wrapped, or the
 * lease is revoked. They are always restartable sequences, because a CSR traps as soon as its event has
 * moved to another.
 */
#include "base/arch/asm.h"

.macro reader number
        .p2align 7
        ld t0, SLOT_RSEQ(t3)
        ld t1, SLOT_SECTION(t3)
        sd t1, (t0)
        lw t5, SLOT_SEQUENCE(t3)
        ld t2, SLOT_LOCK(t3)
        add t2, t2, t3
        lw t0, (t2)
        bne t0, t5, 1f
        csrr t4, 0xc00 + \number
        lw t0, SLOT_SHIFT(t3)
        sll t4, t4, t0
        sra t4, t4, t0
        ld t0, SLOT_OFFSET(t3)
        add t4, t4, t0
        ld t1, SLOT_LAST(t3)
        lw t0, (t2)
        bne t0, t5, 1f
        /* Fail if the value went down. Test the difference, since a wrap can take the value below 0. */
        sub t1, t4, t1
        bltz t1, 1f
        sd t4, SLOT_LAST(t3)
        /* Fail once revoked. The daemon cannot stop the counter instead: that would trap the reader. */
        ld t0, SLOT_STATE(t3)
        lw t5, (t0)
        ret
1:      li t5, 1
        ret
.endm

        .option norelax
        .p2align 7
        .cfi_startproc
label pmud_readers_start
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        reader \n
        .endr
label pmud_readers_end

/* The two readers of ring.c. They end by leaving 0 in t5 if the slot is still valid. */
.macro check_lock
        ld t2, SLOT_LOCK(t3)
        add t2, t2, t3
        lw t0, (t2)
        lw t5, SLOT_SEQUENCE(t3)
        xor t5, t5, t0
.endm

/* t2 is minus the ring's size, so t1 becomes the count's distance from the ring's end. */
label pmud_riscv64_ring
        ld t0, SLOT_PAGE(t3)
        ld t2, SLOT_WRAP(t3)
        lw t6, SLOT_COUNT_AT(t3)
        ld t1, PAGE_HEAD(t0)
        add t1, t1, t6
        or t1, t1, t2
        sub t0, t0, t2
        sub t0, t0, t2
        add t0, t0, t1
        ld t0, (t0)
        ld t4, SLOT_OFFSET(t3)
        add t4, t4, t0
        check_lock
        ret

label pmud_riscv64_clock
        lw t6, SLOT_HEAD(t3)
        rdtime t0
        ld t1, SLOT_DEADLINE(t3)
        bgeu t0, t1, pmud_readers_abort
        ld t1, SLOT_RATE(t3)
        mulhu t4, t0, t1
        mul t0, t0, t1
        slli t4, t4, 32
        srli t0, t0, 32
        or t4, t4, t0
        ld t0, SLOT_OFFSET(t3)
        add t4, t4, t0
        ld t0, SLOT_PAGE(t3)
        lw t0, PAGE_HEAD(t0)
        bne t0, t6, pmud_readers_abort
        check_lock
        bnez t5, pmud_readers_abort
        sd t4, SLOT_LAST(t3)
        ret

        .p2align 2
        .word 0xf1401073
label pmud_readers_abort
        li t5, 1
        ret
        .cfi_endproc
