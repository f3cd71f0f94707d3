/* A machine once it is loaded: looking things up in it, warning about it, and freeing it. */
#include <stdarg.h>

#include "base/machine/internal.h"
#include "base/text.h"

void machine_warn(const struct machine *machine, const char *format, ...)
{
        char message[1024], printable[2048];
        va_list arguments;

        if (!machine->warn)
                return;
        va_start(arguments, format);
        vsnprintf(message, sizeof(message), format, arguments);
        va_end(arguments);
        machine->warn(machine->context, pmud_text_escape(message, printable, sizeof(printable)));
}

void machine_free(struct machine *machine)
{
        if (!machine)
                return;
        for (size_t i = 0; i < machine->n_pmus; i++)
                pmu_free(machine->pmus[i]);
        free(machine->pmus);
        free(machine->places);
        free(machine->root);
        free(machine);
}

const struct pmu *machine_find_pmu(const struct machine *machine, const char *name)
{
        for (size_t i = 0; i < machine->n_pmus; i++)
                if (name_is(machine->pmus[i]->name, name))
                        return machine->pmus[i];
        return NULL;
}

int machine_socket(const struct machine *machine, int cpu)
{
        return cpu >= 0 && (size_t)cpu < machine->n_places ? machine->places[cpu].socket : 0;
}

int machine_die(const struct machine *machine, int cpu)
{
        return cpu >= 0 && (size_t)cpu < machine->n_places ? machine->places[cpu].die : 0;
}
