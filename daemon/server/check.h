/* What an open would get, for another user or thread. */
#pragma once

#include "daemon/server/exchange.h"

int check_serve(struct exchange *exchange, const Pmud__Wire__Check *check);
