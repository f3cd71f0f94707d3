/* What must hold for any machine and any event text. */
#pragma once

#include "events/names/names.h"

void check_parse(struct catalog *catalog, const char *text);
/* Loads the machine, and tries some of the names that it lists. */
void check_machine(struct machine_source source);
