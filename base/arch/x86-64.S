/*
 * The protected reader (see arch.h), for hybrid cores and for the guard. It follows the C calling
 * convention: it takes a slot and returns a struct pmud_reading.
 */
#include <cet.h>

#include "base/arch/asm.h"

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
        shl $32, %rdx
        or %rdx, %rax
        mov SLOT_SHIFT(%rdi), %ecx
        shl %cl, %rax
        sar %cl, %rax
        add SLOT_OFFSET(%rdi), %rax
        mov (%rdi, %r8), %edx
        xor %esi, %edx
label pmud_readers_end
        ret

        .byte 0x0f, 0xb9, 0x3d /* ud1, with the signature as its operand */
        .long 0x53053053
label pmud_readers_abort
        mov $1, %edx
        ret
        .cfi_endproc
        .size pmud_readers_start, . - pmud_readers_start
