/* --save, --add-runs and --load, for all verbs that take them. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/saved.h"

/* Refuses what would spoil a saved report or be ignored, before anything is run or written. */
int report_file_check_usage(const struct options *options, struct pmud_error *error);

int describe_this_machine(struct saved_machine *ret, struct pmud_error *error);

/* Does nothing without --save. `status` is the command's exit code, or 0. */
int report_file_save(const struct report *report, enum saved_kind kind, bool is_merged, int status,
                     const struct options *options, struct pmud_error *error);

/* With -M it fails for a report of another kind of machine, to which this one's formulas need not apply. */
int report_file_load(struct saved_report *ret, enum saved_kind kind, const struct options *options,
                     struct pmud_error *error);

/* With --add-runs, what the file of --save holds so far. If there is no such file, `ret` stays empty. */
int report_file_load_earlier(struct saved_report *ret, enum saved_kind kind, const struct options *options,
                             struct pmud_error *error);
