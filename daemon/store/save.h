/*
 * Writes the daemon's plain structs as the records of state.proto, for the next daemon; restore.c reads them.
 * All of these do nothing without an fd store. None fails: what cannot be saved works until the next restart.
 */
#pragma once

struct broker;
struct command;
struct feed;
struct forwarded;
struct lease;
struct region_file;
struct shared_event;

/* The first call for a thing gives its fds. A later one, with -1, updates its record if it has one. */
void save_lease(struct lease *lease, int page, int status);
void save_region_file(struct region_file *file, int fd);
void save_feed(struct feed *feed, int page);
void save_command(struct command *command);
void save_forwarded(struct forwarded *forwarded);
void save_shared_event(struct shared_event *event);
/* What `pmuctl access` has set, and what has been measured of the cores. */
void save_settings(struct broker *broker);
