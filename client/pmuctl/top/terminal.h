/* Top's view on a full screen, and its keys. */
#pragma once

#include "client/pmuctl/interval.h"
#include "client/pmuctl/top/screen.h"

/* Shows the view until the user quits or the last interval is over. False, at once, without a terminal. */
bool terminal_show(struct view *view, struct interval *interval);
