/* Names for the kernel's objects that a process refers to by number, as far as the viewer may see them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A system call of this architecture, or NULL. */
const char *call_name(unsigned number);

/*
 * Writes the path of an fd's file, or a socket's addresses. Fails with -ENOENT unless the fd still has the
 * inode whose low half is given, and with -ESTALE if that was made after `used_ns`, and so is another file.
 */
int fd_name(uint32_t pid, uint32_t fd, uint32_t inode, uint64_t used_ns, char *buffer, size_t size);

/* Writes the path of the cgroup with that id, if the process is in it or below it for the CPU controller. */
bool cgroup_name(uint32_t pid, uint64_t id, char *buffer, size_t size);
