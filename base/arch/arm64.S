/*
 * The register's number is part of the mrs instruction, so each register has three pieces of code.
 * <pmud/arch-arm64.h> has their calling convention.
 *
 *   reader      reads one counter, for pmud_read_one
 *   link        reads one counter of a pmud_read, stores it, and jumps to the next slot's link
 *   last link   the same for the lease's last counter; it returns
 *
 * Each kind is an array, in which the kernel's index n is entry n - 1, and the time base is the last. The
 * readers of ring.c follow, each with its three pieces side by side.
 */
#include "base/arch/asm.h"

#ifdef __ARM_FEATURE_BTI_DEFAULT
#define LANDING hint 38 /* bti jc */
        .pushsection .note.gnu.property, "a"
        .p2align 3
        .long 4, 16, 5
        .asciz "GNU"
        .long 0xc0000000, 4, 3, 0 /* BTI and PAC: no return address is ever stored here */
        .popsection
#else
#define LANDING
#endif

/* Each of these leaves in x9 what is to be added to the offset. `slot` is where the slot lies, from x15. */
.macro fetch_register slot, register
        mrs x9, \register
.endm

/* x10 is minus the ring's size, so x14 becomes the count's distance from the ring's end. */
.macro fetch_count slot, at
        ldp x9, x10, [x15, #\slot + SLOT_PAGE]
        ldr x14, [x9, #PAGE_HEAD]
        add x14, x14, #\at
        orr x14, x14, x10
        sub x9, x9, x10, lsl #1
        ldr x9, [x9, x14]
.endm

.macro fetch_word slot, unused
        ldr x9, [x15, #\slot + SLOT_WORD]
        ldr x9, [x9]
.endm

.macro reader fetch, register, add:vararg
        .p2align 4
        LANDING
        \fetch 0, \register
        add x13, x13, \add
        ret
.endm

/* The body of a link. The flags stay "equal" only while every slot so far was valid. */
.macro step fetch, register, add:vararg
        LANDING
        \fetch SLOT_SIZE, \register
        ldp x13, x11, [x15, #SLOT_SIZE]!
        ldr w14, [x15, x11]
        ccmp w14, w12, #0, eq
        add x13, x13, \add
        str x13, [x17], #8
.endm

.macro go_on
        ldp x16, x12, [x15, #SLOT_NEXT]
        br x16
.endm

.macro link arguments:vararg
        .p2align 6
        step \arguments
        go_on
.endm

.macro last_link arguments:vararg
        .p2align 5
        step \arguments
        ret
.endm

.macro general what, number
        \what fetch_register, pmevcntr\number\()_el0, w9, sxtw
.endm

.macro each_register what
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30
        general \what, \n
        .endr
        \what fetch_register, pmccntr_el0, w9, sxtw
        \what fetch_register, cntvct_el0, x9
.endm

.macro ring fetch, at
        .p2align 7
        reader \fetch, \at, x9
        .p2align 7
        link \fetch, \at, x9
        .p2align 7
        last_link \fetch, \at, x9
.endm

/* Leaves a clock's value in x13, or fails. The flags are "equal" before and after. */
.macro clock slot
        .p2align 7
        LANDING
        ldr w10, [x15, #\slot + SLOT_HEAD]
        ldp x13, x11, [x15, #\slot]!
        mrs x9, cntvct_el0
        ldp x16, x14, [x15, #SLOT_RATE]
        ccmp x9, x14, #2, eq
        umulh x14, x9, x16
        mul x9, x9, x16
        extr x9, x14, x9, #32
        add x13, x13, x9
        ldr x14, [x15, #SLOT_PAGE]
        ldr w14, [x14, #PAGE_HEAD]
        ccmp w14, w10, #0, lo
        ldr w14, [x15, x11]
        ccmp w14, w12, #0, eq
        b.ne pmud_readers_abort
        str x13, [x15, #SLOT_LAST]
.endm

        .p2align 7
        .cfi_startproc
label pmud_readers_start
label pmud_arm64_readers
        each_register reader

        .p2align 6
label pmud_arm64_links
        each_register link

        .p2align 6
label pmud_arm64_last_links
        each_register last_link

        .p2align 7
label pmud_arm64_rings
        ring fetch_count, COUNT_IN_RECORD
        ring fetch_count, COUNT_IN_SWITCH
        ring fetch_word, 0
        clock 0
        ret
        clock SLOT_SIZE
        str x13, [x17], #8
        go_on
        clock SLOT_SIZE
        str x13, [x17]
        ret

/* Announces the rseq and checks the slot again. A preemption now aborts, so the check holds at the mrs. */
label pmud_arm64_protected_reader
        LANDING
        ldp x9, x10, [x15, #SLOT_RSEQ]
        str x10, [x9]
        ldr w14, [x15, x11]
        cmp w14, w12
        b.ne pmud_readers_abort
        ldr x16, [x15, #SLOT_INNER]
        br x16

/* The same in front of the first link. The first slot lies one slot's size into the handle. */
label pmud_arm64_protected_entry
        LANDING
        ldp x9, x10, [x15, #SLOT_SIZE + SLOT_RSEQ]
        str x10, [x9]
        ldr w14, [x15, x11]
        cmp x14, x12, lsr #32
        b.ne pmud_readers_abort
        ldr x16, [x15, #HANDLE_FIRST_LINK]
        br x16

label pmud_readers_end
        .inst 0xd428bc00
label pmud_readers_abort
        mov w12, #1
        cmp w12, #0
        ret
        .cfi_endproc
