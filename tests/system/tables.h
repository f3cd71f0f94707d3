/* A client that asks for the recorder's tables without the library. */
#pragma once

#include "proto/recorder.h"
#include "tests/system/instance.h"

#define TABLE_SIZE(number) (RECORDER_ENTRIES(number) * sizeof(struct recorder_entry))

/* Those that the process has mapped. */
extern struct recorder_entry *tables[RECORDER_TABLES];
extern unsigned n_tables;

void need_recorder(void);
void start_recorder_after(void (*prepare)(void));
void start_recorder(void);
/* Until the daemon has made its spare tables. */
void await_spares(void);

void send_table_request(int socket, unsigned number);
/* Returns its fd, or -1 if the daemon gives none. */
int ask_for_table(unsigned number);
void map_table(int fd);
bool add_table(void);

volatile struct recorder_entry *entry_of(uint32_t tid);
volatile struct recorder_entry *own_entry(void);
/* For a new process. */
volatile struct recorder_entry *get_recorded(void);
void check_counts(volatile struct recorder_entry *entry);
void count_rightly(void *unused);
