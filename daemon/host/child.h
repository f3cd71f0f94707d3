/* A client's children, which it may count as far as the kernel would let it do so without pmud. */
#pragma once

#include "base/error.h"

/* The child that `parent` knows as `number`. `nested` is as for thread_find(). It checks no right. */
int child_find(pid_t *ret, pid_t parent, pid_t number, bool nested, struct pmud_error *error);

/* -EACCES unless it is a child that `parent`, which runs as `uid`, may count: see tracing.h. */
int child_check(pid_t parent, uid_t uid, pid_t child, struct pmud_error *error);
