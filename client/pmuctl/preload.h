/* Getting libpmud-preload.so into a command. */
#pragma once

#include "base/error.h"

#define PRELOAD_NAME "libpmud-preload.so"

/*
 * Names the library in the environment that `program` will get, and with `loop` asks it for spans. Fails with
 * -EOPNOTSUPP for a program that would not load it.
 */
int preload_into(const char *program, bool loop, struct pmud_error *error);
