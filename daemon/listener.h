/* A socket of the daemon's own making, where systemd has passed none. */
#pragma once

#include <sys/un.h>

#include "base/error.h"

struct listener {
        char path[sizeof(((struct sockaddr_un *)0)->sun_path)]; /* "" until it is ours to remove */
        char folder[32];
};

/* With no path, it is in a new folder. Returns the fd. */
int listener_open(struct listener *listener, const char *path, struct pmud_error *error);
void listener_remove(struct listener *listener);
