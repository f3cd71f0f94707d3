#pragma once

/* The program's name as it was started, before it may have overwritten its title. It is the default label. */
const char *pmud_program_name(void);
