/*
 * The readers (see arch.h): for the cycle counter, for the general counter that a slot's selector names, for
 * the time base, and the two of ring.c. <pmud/arch-armv7.h> has their calling convention. Those of counters
 * are always restartable sequences, because access is per CPU here and a migration can end on a CPU where it
 * is off.
 */
#include "base/arch/asm.h"

        .syntax unified
        .arch armv7-a
        .arm

/* Leaves the sequence number in r2, the selector in r3 and the lock's distance in r4. */
.macro enter
        ldr r0, [r5, #SLOT_RSEQ]
        ldr r1, [r5, #SLOT_SECTION]
        str r1, [r0]
        ldrd r2, r3, [r5, #SLOT_SEQUENCE]
        ldr r4, [r5, #SLOT_LOCK]
        ldr r0, [r5, r4]
        cmp r0, r2
        bne pmud_readers_abort
.endm

/* Adds the sign-extended ip to the offset, and checks the lock again. */
.macro leave
        ldrd r0, r1, [r5, #SLOT_OFFSET]
        adds r0, r0, ip
        adc r1, r1, ip, asr #31
        ldr r3, [r5, r4]
        eor r2, r2, r3
        bx lr
.endm

        .p2align 5
label pmud_readers_start
label pmud_armv7_cycles
        enter
        mrc p15, 0, ip, c9, c13, 0 /* PMCCNTR */
        leave

/*
 * An interrupt may leave another counter selected, so the selector is read back. To hide that, a second
 * interrupt would have to select this counter again, and the kernel does so only to reload it, which
 * moves the lock, or for a read(2) from another thread, which nobody makes.
 */
label pmud_armv7_counter
        enter
        mcr p15, 0, r3, c9, c12, 5 /* PMSELR */
        isb
        mrc p15, 0, ip, c9, c13, 2 /* PMXEVCNTR */
        mrc p15, 0, r0, c9, c12, 5
        cmp r0, r3
        bne pmud_readers_abort
        leave
label pmud_readers_end

/* Leaves 0 in r2 if the slot is still valid. */
.macro check_lock
        ldr r2, [r5, #SLOT_SEQUENCE]
        ldr r4, [r5, #SLOT_LOCK]
        ldr r3, [r5, r4]
        eors r2, r2, r3
.endm

label pmud_armv7_ticks
        mrrc p15, 1, r2, r3, c14 /* CNTVCT */
        ldrd r0, r1, [r5, #SLOT_OFFSET]
        adds r0, r0, r2
        adc r1, r1, r3
        check_lock
        bx lr

/* r3 is minus the ring's size, so r2 becomes the count's distance from the ring's end. */
label pmud_armv7_ring
        ldr ip, [r5, #SLOT_PAGE]
        ldr r3, [r5, #SLOT_WRAP]
        ldr r4, [r5, #SLOT_COUNT_AT]
        ldr r2, [ip, #PAGE_HEAD]
        add r2, r2, r4
        orr r2, r2, r3
        sub ip, ip, r3, lsl #1
        add ip, ip, r2
        ldrd r2, r3, [ip]
        ldrd r0, r1, [r5, #SLOT_OFFSET]
        adds r0, r0, r2
        adc r1, r1, r3
        check_lock
        bx lr

label pmud_armv7_clock
        push {r6, r7}
        ldr r6, [r5, #SLOT_HEAD]
        mrrc p15, 1, r2, r3, c14
        ldr r4, [r5, #SLOT_RATE]
        ldr r7, [r5, #SLOT_RATE + 4]
        umull ip, r0, r2, r4
        mov r1, #0
        umlal r0, r1, r2, r7
        umlal r0, r1, r3, r4
        mla r1, r3, r7, r1
        ldr r4, [r5, #SLOT_DEADLINE]
        ldr r7, [r5, #SLOT_DEADLINE + 4]
        cmp r2, r4
        sbcs r3, r3, r7
        mov ip, r6
        pop {r6, r7}
        bcs pmud_readers_abort
        ldrd r2, r3, [r5, #SLOT_OFFSET]
        adds r0, r0, r2
        adc r1, r1, r3
        ldr r2, [r5, #SLOT_PAGE]
        ldr r2, [r2, #PAGE_HEAD]
        cmp r2, ip
        bne pmud_readers_abort
        check_lock
        strdeq r0, r1, [r5, #SLOT_LAST]
        bx lr

        .inst 0xe7f5def3
label pmud_readers_abort
        mov r2, #1
        bx lr
