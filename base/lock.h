/*
 * The one lock for the library's process-wide lists. It is held only briefly and never during a read. A fork
 * takes it too, so that the child gets whole lists and a free lock.
 */
#pragma once

void pmud_process_lock(void);
void pmud_process_unlock(void);
