/*
 * The protected reader and the links (see arch.h). Both follow the C calling convention, and return a struct
 * pmud_reading. The reader takes a slot, and serves hybrid cores, the guard, and registers of unusual widths.
 *
 * A first link takes the handle and the caller's array. There is a link of each kind for each of the 16 places
 * in a lease, so none moves a pointer. Sequence numbers only rise, so one check covers all registers: r8d
 * starts as the sum of the slots' numbers, each link subtracts its lock, and the end returns the rest.
 */
#include <cet.h>

#include "base/arch/asm.h"

#define RING_SIZE 4096
#define FIELD(field) (SLOT_SIZE * (\place + 1) + field)(%rdi)

.macro join_halves
        shl $32, %rdx
        or %rdx, %rax
.endm

.macro subtract_lock place
        mov FIELD(SLOT_LOCK), %rcx
        sub (SLOT_SIZE * (\place + 1))(%rdi, %rcx), %r8d
.endm

/* Each kind leaves in rax what is to be added to the offset. */
.macro register48 place
        mov FIELD(SLOT_SELECTOR), %ecx
        rdpmc
        movswq %dx, %rdx
        join_halves
.endm

.macro register place
        mov FIELD(SLOT_SELECTOR), %ecx
        rdpmc
        join_halves
        mov FIELD(SLOT_SHIFT), %ecx
        shl %cl, %rax
        sar %cl, %rax
.endm

.macro ticks place
        rdtsc
        join_halves
.endm

/* From the kernel's page in rcx, leaves the place of its ring's newest count in edx. */
.macro find_count at
        mov PAGE_HEAD(%rcx), %edx
        add $\at, %edx
        and $RING_SIZE - 1, %edx
.endm

.macro newest_count place, at
        mov FIELD(SLOT_PAGE), %rcx
        find_count \at
        mov RING_SIZE(%rcx, %rdx), %rax
.endm

.macro records place
        newest_count \place, COUNT_IN_RECORD
.endm

.macro switches place
        newest_count \place, COUNT_IN_SWITCH
.endm

.macro many_rings place
        records \place
        mov FIELD(SLOT_MORE_PAGES), %r9
        mov (%r9), %rcx
2:      find_count COUNT_IN_RECORD
        add RING_SIZE(%rcx, %rdx), %rax
        add $8, %r9
        mov (%r9), %rcx
        test %rcx, %rcx
        jnz 2b
.endm

.macro word place
        mov FIELD(SLOT_WORD), %rax
        mov (%rax), %rax
.endm

.macro clock place
        mov FIELD(SLOT_HEAD), %r9d
        ticks \place
        cmp FIELD(SLOT_DEADLINE), %rax
        jae pmud_readers_abort
        mulq FIELD(SLOT_RATE)
        shrd $32, %rdx, %rax
.endm

/* What some kinds do once the offset has been added. */
.macro check_nothing place
.endm

.macro check_clock place
        mov FIELD(SLOT_PAGE), %rcx
        cmp PAGE_HEAD(%rcx), %r9d
        jne pmud_readers_abort
        mov %rax, FIELD(SLOT_LAST)
.endm

.macro go_on to
#if defined(__CET__) && (__CET__ & 1)
        notrack jmp *\to
#else
        jmp *\to
#endif
.endm

.macro link kind, check, place
        .p2align 4
1:
        .pushsection .rodata
        .long 1b - pmud_readers_start
        .popsection
        .if \place == 0
        _CET_ENDBR
        mov HANDLE_SEQUENCE_SUM(%rdi), %r8d
        .endif
        \kind \place
        add FIELD(SLOT_OFFSET), %rax
        \check \place
        mov %rax, (8 * \place)(%rsi)
        go_on FIELD(SLOT_NEXT)
.endm

.macro links kind, check
        .irp place, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        link \kind, \check, \place
        .endr
.endm

        .pushsection .rodata
        .p2align 2
label pmud_x86_links
        .popsection

        .p2align 6
        .type pmud_readers_start, @function
label pmud_readers_start
        .cfi_startproc
        _CET_ENDBR
        mov SLOT_RSEQ(%rdi), %rax
        mov SLOT_SECTION(%rdi), %rdx
        mov %rdx, (%rax)
        mov SLOT_SEQUENCE(%rdi), %esi
        mov SLOT_LOCK(%rdi), %r8
        cmp (%rdi, %r8), %esi
        jne pmud_readers_abort
        mov SLOT_SELECTOR(%rdi), %ecx
        rdpmc
        join_halves
        mov SLOT_SHIFT(%rdi), %ecx
        shl %cl, %rax
        sar %cl, %rax
        add SLOT_OFFSET(%rdi), %rax
        mov (%rdi, %r8), %edx
        xor %esi, %edx
        ret

/* Announces the rseq, and checks that the registers are still this CPU's. The first slot follows the gates. */
label pmud_x86_protected_entry
        _CET_ENDBR
        mov SLOT_SIZE + SLOT_RSEQ(%rdi), %rax
        mov SLOT_SIZE + SLOT_SECTION(%rdi), %rdx
        mov %rdx, (%rax)
        mov HANDLE_GATE_SEQUENCE(%rdi), %eax
        mov HANDLE_GATE_LOCK(%rdi), %rdx
        cmp (%rdi, %rdx), %eax
        jne pmud_readers_abort
        go_on HANDLE_FIRST_LINK(%rdi)

        /* In the order of enum kind in x86-64.c. */
        links register48, subtract_lock
        links register, subtract_lock
        links ticks, check_nothing
        links records, check_nothing
        links switches, check_nothing
        links many_rings, check_nothing
        links word, check_nothing
        links clock, check_clock
label pmud_readers_end

/* A revocation moves the locks of registers only, so a lease with other counters checks its state too. */
label pmud_x86_end_if_live
        mov SLOT_SIZE + SLOT_STATE(%rdi), %rax
        or (%rax), %r8d
label pmud_x86_end
        mov %r8d, %edx
        ret

        .byte 0x0f, 0xb9, 0x3d /* ud1, with the signature as its operand */
        .long 0x53053053
label pmud_readers_abort
        mov $1, %edx
        ret
        .cfi_endproc
        .size pmud_readers_start, . - pmud_readers_start
