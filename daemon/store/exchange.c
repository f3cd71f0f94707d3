#include <string.h>

#include "daemon/store/exchange.h"

#define PAGE_BYTES 32768 /* and one more row, which leaves room in a frame */
#define PAGE_FDS 128

int exchange_refused(struct exchange *exchange, int code, const char *kind, const char *label,
                     const char *events)
{
        if (code < 0)
                refusals_add(&exchange->broker->refusals, &exchange->caller, kind, label, events,
                             &exchange->error);
        return code;
}

bool exchange_list(struct exchange *exchange, void *rows, size_t *n_rows, void *row, uint64_t position)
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

void exchange_list_counter(struct exchange *exchange, const Pmud__Wire__Counter *row, const struct cpus *cpus)
{
        if (++exchange->position <= exchange->request->query->after || exchange->reply.has_next)
                return;

        Pmud__Wire__Counter *copy = pmud_frame_alloc(&exchange->arena, sizeof(*copy));
        if (copy) {
                *copy = *row;
                copy->cpus = message_cpus(&exchange->arena, cpus);
        }
        EXCHANGE_LIST(exchange, counters, copy, exchange->position);
}

void *message_new(struct frame *arena, const ProtobufCMessageDescriptor *type)
{
        void *message = pmud_frame_alloc(arena, type->sizeof_message);

        if (message)
                protobuf_c_message_init(type, message);
        return message;
}

void *message_array(struct frame *arena, const ProtobufCMessageDescriptor *type, size_t count)
{
        void **messages = pmud_frame_alloc(arena, (count + 1) * sizeof(void *));

        for (size_t i = 0; messages && i < count; i++)
                if (!(messages[i] = message_new(arena, type)))
                        return NULL;
        return messages;
}

char *message_text(struct frame *arena, const char *text)
{
        char *copy = pmud_frame_alloc(arena, strlen(text) + 1);

        return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

char *message_cpus(struct frame *arena, const struct cpus *cpus)
{
        char text[CPUS_TEXT_MAX];

        return message_text(arena, pmud_cpus_format(cpus, text, sizeof(text)));
}
