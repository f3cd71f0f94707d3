/* What the docs' fragments of C and C++ leave to the reader's own program. */
#include <err.h>
#include <inttypes.h>
#include <pmud.h>
#include <stdio.h>

struct request {
        uint64_t id;
};

static struct pmud_error error;
static struct pmud_lease *lease;
static struct pmud_region *rx;
static struct pmud_summary *summary;
static struct {
        struct pmud_region *rx;
} workers[1];
static unsigned n_workers;
static uint64_t misses;

int forward_burst(void);
int handle_burst(void);
void use(uint64_t first, uint64_t second);
