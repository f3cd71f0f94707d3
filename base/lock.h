/* The one lock for the library's process-wide lists. It is held only briefly, never during a read, and across
 * fork. */
#pragma once

void pmud_process_lock(void);
void pmud_process_unlock(void);
