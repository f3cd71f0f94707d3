/* A client's children, which it may count as far as the kernel would let it do so without pmud. */
#pragma once

#include "base/error.h"

/* The child that `parent` knows as `number`. `nested` is as for thread_find(). It checks no right. */
int child_find(pid_t *ret, pid_t parent, pid_t number, bool nested, struct pmud_error *error);

/*
 * What the kernel's ptrace check asks: that every id of the child is the parent's, which runs as `uid`, that
 * it has no capability which the parent lacks, and that it is dumpable. Else -EACCES.
 */
int child_check(pid_t parent, uid_t uid, pid_t child, struct pmud_error *error);
