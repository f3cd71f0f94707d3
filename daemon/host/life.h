/* The life page, on which the kernel marks the daemon's end, however that comes. All clients share it. */
#pragma once

#include "base/error.h"

/* Its fd, which stays this file's. The thread that calls first must be the daemon's last to end. */
int life_page_fd(struct pmud_error *error);
