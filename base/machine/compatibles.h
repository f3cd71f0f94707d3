/* The device-tree nodes that are counter units. "pmu" often means power management, so only these count. */
#pragma once

enum node_role {
        NODE_CORE,   /* a kind of Arm core; its CPUs come from its interrupts */
        NODE_RISCV,  /* firmware's tables for the harts' counters */
        NODE_SINGLE, /* an uncore unit whose first instance has no number */
        NODE_BOX,    /* an uncore unit whose name ends in a number */
        NODE_IMC,    /* a unit of POWER's catalogue, named after its node */
};

struct compatible {
        const char *patterns; /* shell patterns, separated by '|' */
        enum node_role role;
        const char *name; /* as the driver has it; '*' is the compatible without vendor and "-pmu" */
        const char *kernel_option;
};

/* A chip whose harts have counters but no node for them. */
struct hart_model {
        const char *patterns; /* for the root's or a hart's compatibles */
        const char *model;
        unsigned counters;
};

/* In both tables, the first row that matches holds, and the last has no patterns. */
extern const struct compatible compatibles[];
extern const struct hart_model hart_models[];

extern const struct compatible *const riscv_compatible;
