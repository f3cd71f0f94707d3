/*
 * The slots in which a region keeps spans whole. Three quarters of a span's bytes are 0, so a slot has it
 * packed:
 *
 *   8 bytes   its weight, which is 0 in an unused slot
 *   8 bytes   its time_ns
 *   the rest  its other words, in pairs: a byte with two lengths, then each word without leading zeros
 *
 * These bytes fill a list of pieces, which a slot keeps for its next span.
 */
#include <endian.h>
#include <string.h>
#include <sys/param.h>

#include "proto/slow.h"

#define PIECE_BYTES sizeof(((struct span_piece *)0)->bytes)
#define WORD sizeof(uint64_t)

/* With room to load or store a whole word at its end, whatever lengths a damaged slot claims. */
union packed {
        struct kept_order order;
        uint8_t bytes[SPAN_PIECES(PMUD_MAX_EVENTS) * PIECE_BYTES + WORD];
};

/* With one more word, for the last pair. */
union unpacked {
        struct slow_span span;
        uint64_t words[sizeof(struct slow_span) / WORD + 1];
};

_Static_assert(offsetof(struct slow_span, head.time_ns) == 0, "the other words follow it");

static unsigned put_word(uint8_t *to, uint64_t word)
{
        memcpy(to, &(uint64_t){ htole64(word) }, WORD);
        return word ? WORD - __builtin_clzll(word) / 8 : 0;
}

static const uint8_t *get_word(uint64_t *word, const uint8_t *from, unsigned length)
{
        memcpy(word, from, WORD);
        *word = le64toh(*word);
        if (length >= WORD)
                return from + WORD;
        *word &= (UINT64_C(1) << 8 * length) - 1;
        return from + length;
}

static struct span_piece *first_piece(const struct pmud_region_page *page, size_t n_counters, unsigned slot)
{
        return pmud_part_find(page, n_counters, PMUD_LOAD(pmud_slow_page_of(page, n_counters)->spans[slot]),
                              sizeof(struct span_piece));
}

struct kept_order pmud_kept_order(const struct pmud_region_page *page, size_t n_counters, unsigned slot)
{
        const struct span_piece *piece = first_piece(page, n_counters, slot);
        struct kept_order order = { 0 };

        if (piece)
                memcpy(&order, piece, sizeof(order));
        return order.weight ? order : (struct kept_order){ 0 };
}

unsigned pmud_kept_find_least(const struct pmud_region_page *page, size_t n_counters, unsigned first,
                              unsigned count)
{
        uint64_t least_weight = UINT64_MAX;
        unsigned least = first;

        for (unsigned slot = first; slot < first + count && least_weight > 0; slot++) {
                uint64_t weight = pmud_kept_order(page, n_counters, slot).weight;

                if (weight < least_weight) {
                        least_weight = weight;
                        least = slot;
                }
        }
        return least;
}

void pmud_kept_clear(struct pmud_region_page *page, size_t n_counters, unsigned slot)
{
        struct span_piece *piece = first_piece(page, n_counters, slot);

        if (piece)
                memset(piece, 0, WORD);
}

/* The weight is written last, so that a jump out of here leaves no span half written. */
void pmud_kept_store(struct pmud_region_page *page, size_t n_counters, unsigned slot,
                     const struct slow_span *span)
{
        uint16_t *entry = &pmud_slow_page_of(page, n_counters)->spans[slot];
        size_t n_words = pmud_slow_span_size(n_counters) / WORD;
        union unpacked from;
        union packed to;
        uint8_t *end = to.bytes + sizeof(to.order);

        memcpy(&from, span, n_words * WORD);
        from.words[n_words] = 0;
        to.order = (struct kept_order){ .time_ns = span->head.time_ns };
        for (size_t i = 1; i < n_words; i += 2) {
                unsigned low = put_word(end + 1, from.words[i]);
                unsigned high = put_word(end + 1 + low, from.words[i + 1]);

                *end = low | high << 4;
                end += 1 + low + high;
        }
        /* The last piece must show nothing of the stack. */
        memset(end, 0, MIN(PIECE_BYTES, (size_t)(to.bytes + sizeof(to.bytes) - end)));

        void *first = pmud_part_require(page, n_counters, entry, sizeof(struct span_piece));
        memset(first, 0, WORD);
        PMUD_COMPILER_FENCE();
        for (const uint8_t *bytes = to.bytes; bytes < end; bytes += PIECE_BYTES) {
                struct span_piece *piece = pmud_part_require(page, n_counters, entry, sizeof(*piece));

                memcpy(piece->bytes, bytes, PIECE_BYTES);
                entry = &piece->next;
        }
        PMUD_COMPILER_FENCE();
        memcpy(first, &(uint64_t){ pmud_slow_weight(&span->head) }, WORD);
}

void pmud_kept_offer(struct pmud_region_page *page, size_t n_counters, unsigned first, unsigned count,
                     const struct slow_span *span)
{
        unsigned slot = pmud_kept_find_least(page, n_counters, first, count);

        if (pmud_slow_weight(&span->head) > pmud_kept_order(page, n_counters, slot).weight)
                pmud_kept_store(page, n_counters, slot, span);
}

bool pmud_kept_load(struct slow_span *ret, const struct pmud_region_page *page, size_t n_counters,
                    unsigned slot)
{
        const struct span_piece *piece = first_piece(page, n_counters, slot);
        size_t n_words = pmud_slow_span_size(n_counters) / WORD;

        if (!piece)
                return false;

        union packed from = { .bytes = { 0 } };
        for (size_t i = 0; piece && i < SPAN_PIECES(n_counters); i++) {
                memcpy(from.bytes + i * PIECE_BYTES, piece->bytes, PIECE_BYTES);
                piece = pmud_part_find(page, n_counters, PMUD_LOAD(piece->next), sizeof(*piece));
        }
        if (from.order.weight == 0)
                return false;

        union unpacked to = { .words = { from.order.time_ns } };
        const uint8_t *at = from.bytes + sizeof(from.order);
        for (size_t i = 1; i < n_words; i += 2) {
                unsigned lengths = *at++;

                if (lengths == 0)
                        continue;
                at = get_word(&to.words[i], at, lengths & 15);
                at = get_word(&to.words[i + 1], at, lengths >> 4);
        }
        to.words[n_words] = 0;
        *ret = to.span;
        return true;
}
