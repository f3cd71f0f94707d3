/*
 * The "CFA" of a frame is the value that the stack pointer had in its caller. A frame's rules give the CFA
 * from the frame's registers, and each of the caller's registers from those and the CFA.
 */
#include <dwarf.h>
#include <pmud.h>
#include <string.h>

#include "base/util.h"
#include "client/report/unwind.h"

#define MAX_OPERANDS 8
#define BIT(n) (UINT32_C(1) << (n))

struct unwind_traits {
        const char *arch;
        unsigned n_registers;
        unsigned sp, link, fp;           /* DWARF numbers; the last two are 0 where they are of no use */
        unsigned pc_word;                /* these two are places among a capture's registers */
        uint8_t words[UNWIND_REGISTERS]; /* by DWARF number; empty if the two are the same */
        bool signs_addresses;            /* a return address may have a signature in its upper bits */
        bool fp_is_cfa; /* or else it points to the frame's record: the caller's fp, and the return address */
        /* A signal handler returns to this function, whose stack has registers like a capture's at that
         * offset. */
        const char *signal_return;
        unsigned signal_registers;
};

static const struct unwind_traits rows[] = {
        { "x86-64", 17, .sp = 7, .pc_word = 16,
          .words = { 10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16 } },
        { "arm64", 32, .sp = 31, .link = 30, .fp = 29, .pc_word = 32, .signs_addresses = true,
          .signal_return = "__kernel_rt_sigreturn", .signal_registers = 312 },
        { "riscv64", 32, .sp = 2, .link = 1, .fp = 8, .pc_word = 0, .fp_is_cfa = true,
          .signal_return = "__vdso_rt_sigreturn", .signal_registers = 304 },
};

static void load_registers(struct unwinder *unwinder, const __u64 words[STACK_REGISTERS])
{
        const struct unwind_traits *traits = unwinder->traits;

        for (unsigned i = 0; i < traits->n_registers; i++)
                unwinder->registers[i] = words[traits->words[0] ? traits->words[i] : i];
        unwinder->known = (uint32_t)((UINT64_C(1) << traits->n_registers) - 1);
        unwinder->pc = words[traits->pc_word];
        unwinder->is_return_address = false;
}

bool unwind_start(struct unwinder *ret, const struct stack_capture *capture, uint64_t highest)
{
        *ret = (struct unwinder){ .bytes = (const unsigned char *)(capture + 1),
                                  .n_bytes = capture->n_bytes };
        for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
                if (strcmp(rows[i].arch, PMUD_ARCH_NAME) == 0)
                        ret->traits = &rows[i];
        if (!ret->traits || capture->n_bytes > STACK_BYTES_MAX)
                return false;
        load_registers(ret, capture->registers);
        ret->bytes_start = ret->registers[ret->traits->sp];
        /* A signature takes the bits that no address has, and how many those are depends on the kernel. */
        ret->address_mask =
                ret->traits->signs_addresses ? UINT64_MAX >> __builtin_clzll(highest | 1) : UINT64_MAX;
        return ret->pc != 0;
}

static bool read_stack(const struct unwinder *unwinder, uint64_t address, void *ret, size_t size)
{
        uint64_t offset = address - unwinder->bytes_start;

        if (offset > unwinder->n_bytes || size > unwinder->n_bytes - offset)
                return false;
        memcpy(ret, unwinder->bytes + offset, size);
        return true;
}

static bool read_register(const struct unwinder *unwinder, uint64_t number, uint64_t *ret)
{
        if (number >= UNWIND_REGISTERS || !(unwinder->known & BIT(number)))
                return false;
        *ret = unwinder->registers[number];
        return true;
}

/* The value of an operation that takes no operand. `cfa` is NULL while that is being found. */
static bool value_of(const struct unwinder *unwinder, const Dwarf_Op *op, const uint64_t *cfa, uint64_t *ret)
{
        switch (op->atom) {
        case DW_OP_lit0 ... DW_OP_lit31:
                *ret = op->atom - DW_OP_lit0;
                return true;
        case DW_OP_const1u ... DW_OP_consts:
                *ret = op->number;
                return true;
        case DW_OP_breg0 ... DW_OP_breg31:
                return read_register(unwinder, op->atom - DW_OP_breg0, ret) && (*ret += op->number, true);
        case DW_OP_bregx:
                return read_register(unwinder, op->number, ret) && (*ret += op->number2, true);
        case DW_OP_call_frame_cfa:
                return cfa && (*ret = *cfa, true);
        default:
                return false;
        }
}

static bool combine(uint8_t operation, uint64_t *left, uint64_t right)
{
        switch (operation) {
        case DW_OP_plus:
                *left += right;
                return true;
        case DW_OP_minus:
                *left -= right;
                return true;
        case DW_OP_mul:
                *left *= right;
                return true;
        case DW_OP_and:
                *left &= right;
                return true;
        case DW_OP_shl:
                *left = right < 64 ? *left << right : 0;
                return true;
        case DW_OP_ge:
                *left = (int64_t)*left >= (int64_t)right;
                return true;
        default:
                return false;
        }
}

/* Knows the operations that compilers, linkers and hand-written assembly use in unwind tables. None jumps. */
static bool evaluate(const struct unwinder *unwinder, const Dwarf_Op *ops, size_t n_ops, const uint64_t *cfa,
                     uint64_t *ret)
{
        uint64_t operands[MAX_OPERANDS];
        size_t count = 0;

        for (size_t i = 0; i < n_ops; i++) {
                const Dwarf_Op *op = &ops[i];

                if (count < MAX_OPERANDS && value_of(unwinder, op, cfa, &operands[count])) {
                        count++;
                } else if (count >= 1 && op->atom == DW_OP_plus_uconst) {
                        operands[count - 1] += op->number;
                } else if (count >= 1 && op->atom == DW_OP_deref) {
                        if (!read_stack(unwinder, operands[count - 1], &operands[count - 1],
                                        sizeof(*operands)))
                                return false;
                } else if (count >= 2 && combine(op->atom, &operands[count - 2], operands[count - 1])) {
                        count--;
                } else {
                        return false;
                }
        }
        if (count > 0)
                *ret = operands[count - 1];
        return count > 0;
}

/* Finds the value that a register has in the caller. */
static bool restore(const struct unwinder *unwinder, Dwarf_Frame *rules, unsigned number, uint64_t cfa,
                    uint64_t *ret)
{
        Dwarf_Op room[3], *ops;
        uint64_t address;
        size_t n_ops;

        if (dwarf_frame_register(rules, (int)number, room, &ops, &n_ops) != 0)
                return false;
        /* With no rule, this frame has left it alone. libdw 0.188 calls that "undefined" for rbx. */
        if (n_ops == 0)
                return read_register(unwinder, number, ret);
        if (ops[0].atom == DW_OP_regx)
                return read_register(unwinder, ops[0].number, ret);
        if (ops[n_ops - 1].atom == DW_OP_stack_value)
                return evaluate(unwinder, ops, n_ops - 1, &cfa, ret);
        if (!evaluate(unwinder, ops, n_ops, &cfa, &address))
                return false;
        /* In an epilogue, the rules still name the slots of registers that have been popped. */
        if (!unwinder->is_return_address && address < unwinder->registers[unwinder->traits->sp])
                return read_register(unwinder, number, ret);
        return read_stack(unwinder, address, ret, sizeof(*ret));
}

static bool find_cfa(const struct unwinder *unwinder, Dwarf_Frame *rules, uint64_t *ret)
{
        const struct unwind_traits *traits = unwinder->traits;
        uint64_t zero = 0, offset;
        Dwarf_Op room[3], *ops;
        size_t n_ops;

        if ((unwinder->known & BIT(traits->sp)) || traits->fp_is_cfa)
                return dwarf_frame_cfa(rules, &ops, &n_ops) == 0 && evaluate(unwinder, ops, n_ops, NULL, ret);

        /* After unwind_vdso(). The frame pointer points to the slot in which the caller's is saved. */
        if (dwarf_frame_register(rules, (int)traits->fp, room, &ops, &n_ops) != 0 || n_ops == 0 ||
            !evaluate(unwinder, ops, n_ops, &zero, &offset))
                return false;
        *ret = unwinder->registers[traits->fp] - offset;
        return true;
}

/* The outermost frame declares its return address undefined. */
static bool is_outermost(Dwarf_Frame *rules, int return_register)
{
        Dwarf_Op room[3], *ops;
        size_t n_ops;

        return dwarf_frame_register(rules, return_register, room, &ops, &n_ops) == 0 && n_ops == 0 && ops;
}

static enum unwind_result return_to(struct unwinder *unwinder, uint64_t address)
{
        unwinder->pc = address & unwinder->address_mask;
        unwinder->is_return_address = true;
        /* The call has overwritten the link register. */
        if (unwinder->traits->link)
                unwinder->known &= ~BIT(unwinder->traits->link);
        return UNWIND_CALLER;
}

enum unwind_result unwind_by_rules(struct unwinder *unwinder, Dwarf_Frame *rules)
{
        const struct unwind_traits *traits = unwinder->traits;
        struct unwinder caller = *unwinder;
        bool is_signal;
        int return_register = dwarf_frame_info(rules, NULL, NULL, &is_signal);
        uint64_t cfa, address;

        if (return_register < 0)
                return UNWIND_CUT;
        if (is_outermost(rules, return_register))
                return UNWIND_OUTERMOST;
        if (!find_cfa(unwinder, rules, &cfa))
                return UNWIND_CUT;

        caller.known = BIT(traits->sp);
        caller.registers[traits->sp] = cfa;
        for (unsigned i = 0; i < traits->n_registers; i++)
                if (i != traits->sp && restore(unwinder, rules, i, cfa, &caller.registers[i]))
                        caller.known |= BIT(i);
        if (!read_register(&caller, (unsigned)return_register, &address))
                return UNWIND_CUT;
        /* A caller's frame lies higher, unless a signal's handler has a stack of its own. */
        if (!is_signal && cfa < unwinder->registers[traits->sp] + unwinder->is_return_address)
                return UNWIND_CUT;

        *unwinder = caller;
        return_to(unwinder, address);
        unwinder->is_return_address = !is_signal;
        return UNWIND_CALLER;
}

/* A stub has no frame, so it returns to the link register. */
enum unwind_result unwind_stub(struct unwinder *unwinder)
{
        uint64_t address;

        if (!unwinder->traits->link || !read_register(unwinder, unwinder->traits->link, &address))
                return UNWIND_CUT;
        return return_to(unwinder, address);
}

/*
 * On arm64 and RISC-V, the vDSO's C code has no unwind tables, but keeps frame records. Before a function has
 * made its own, the return address is in the link register, and the stack pointer tells nothing.
 */
enum unwind_result unwind_vdso(struct unwinder *unwinder, uint64_t vdso_start, uint64_t vdso_end)
{
        const struct unwind_traits *traits = unwinder->traits;
        uint64_t fp, link, record[2];

        if (!traits->fp || !read_register(unwinder, traits->fp, &fp))
                return UNWIND_CUT;

        bool has_record =
                read_stack(unwinder, fp - (traits->fp_is_cfa ? sizeof(record) : 0), record, sizeof(record));
        bool has_link = read_register(unwinder, traits->link, &link);
        unwinder->known = BIT(traits->fp);
        if (has_link) {
                link &= unwinder->address_mask;
                /* The record is another function's if this one has neither saved the link nor made a call. */
                if ((!has_record || link != (record[1] & unwinder->address_mask)) &&
                    (link < vdso_start || link >= vdso_end))
                        return return_to(unwinder, link);
        }
        if (!has_record)
                return UNWIND_CUT;
        if (traits->fp_is_cfa) {
                unwinder->registers[traits->sp] = fp;
                unwinder->known |= BIT(traits->sp);
        }
        unwinder->registers[traits->fp] = record[0];
        return return_to(unwinder, record[1]);
}

const char *unwind_signal_return_symbol(const struct unwinder *unwinder)
{
        return unwinder->traits->signal_return;
}

enum unwind_result unwind_signal_return(struct unwinder *unwinder)
{
        __u64 words[STACK_REGISTERS];
        uint64_t sp;

        if (!read_register(unwinder, unwinder->traits->sp, &sp) ||
            !read_stack(unwinder, sp + unwinder->traits->signal_registers, words, sizeof(words)))
                return UNWIND_CUT;
        load_registers(unwinder, words);
        return UNWIND_CALLER;
}
