#include "daemon/server/listing.h"

#define PAGE_BYTES 32768 /* and one more row, which leaves room in a frame */
#define PAGE_FDS 128

bool listing_add(struct exchange *exchange, void *rows, size_t *n_rows, void *row, uint64_t position)
{
        void ***list = rows;

        if (*n_rows == ROWS_MAX || exchange->listed_bytes >= PAGE_BYTES ||
            exchange->arena.n_fds == PAGE_FDS) {
                exchange->reply.has_next = true;
                return false;
        }
        if (!row || !(*list = *list ?: pmud_frame_alloc(&exchange->arena, ROWS_MAX * sizeof(void *)))) {
                exchange->reply.has_next = true;
                if (*n_rows == 0)
                        pmud_fail_memory(&exchange->error);
                return false;
        }
        (*list)[(*n_rows)++] = row;
        exchange->listed_bytes += protobuf_c_message_get_packed_size(row) + 4;
        exchange->reply.next = position;
        return true;
}
