/* The guard is declared in arch.h. */
#pragma once

#include "base/arch/arch.h"
