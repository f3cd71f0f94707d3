/* The loop that the checks count. One .c file of this folder is built. */
#pragma once

/* Instructions in one turn; 0 where the loop is not written in assembly, so that nobody knows. */
extern const unsigned loop_turn_length;

/* `turns` is 1 or more. */
void loop_run(unsigned long turns);
