#include "tests/model/scenarios.h"
#include "tests/harness/random.h"
#include "tests/model/arch.h"

#define ALL PMUD_MAX_EVENTS
#define WORK_IN_MID_READ 1000
#define RANDOM_STEPS 30000

/* A step costs microseconds. Sanitized code has thousands, and is not the code that programs run. */
#ifdef SANITIZED
#define STRIDE(steps) (1 + (steps) / 4)
#else
#define STRIDE(steps) ((steps) < 120 ? 1 : 1 + (steps) / 64)
#endif

static void (*move_now)(void);
static uint64_t done;

static void work(uint64_t units)
{
        model_work(units);
        done += units;
}

static void interrupt(void)
{
        move_now();
        work(WORK_IN_MID_READ);
}

static int read_either(struct pmud_lease *lease, unsigned which, uint64_t *values)
{
        return which == ALL ? pmud_read(lease, values) : pmud_read_one(lease, which, &values[which]);
}

/* Leaves the slots current, or out of date so that the next read takes the slow path. */
static uint64_t prepare(struct pmud_lease *lease, bool slow)
{
        work(77);
        check_read(lease, 0, done);
        if (slow)
                move_now();
        return done;
}

/* A value may be from before the interruption or from after it, and nothing else. */
static void check_either(struct pmud_lease *lease, unsigned which, const uint64_t *values, uint64_t before)
{
        for (unsigned i = 0; i < pmud_lease_counters(lease); i++)
                if ((which == ALL || which == i) && values[i] != before * (i + 1))
                        check_equal(values[i], done * (i + 1));
}

void try_each_register_read(struct pmud_lease *lease, void (*move)(void))
{
        unsigned count = pmud_lease_counters(lease);
        uint64_t values[PMUD_MAX_EVENTS];

        move_now = move;
        /* Often enough for each counter to have been in each register. */
        for (unsigned round = 0; round < 8 * MODEL_REGISTERS; round++)
                for (unsigned n = 0; n < count; n++) {
                        bool slow = round & 1, all = round & 2, after = round & 4;
                        uint64_t before = prepare(lease, slow);

                        (after ? trap_after_read : trap_before_read)(all ? n : 0, interrupt);
                        check_equal(read_either(lease, all ? ALL : n, values), 0);
                        check_equal(done, before + WORK_IN_MID_READ);
                        check_either(lease, all ? ALL : n, values, before);
                }
}

#ifdef ARCH_STEP_FLAG
static unsigned try_steps(struct pmud_lease *lease, unsigned which, bool slow)
{
        uint64_t values[PMUD_MAX_EVENTS];

        for (unsigned steps = 0, places = 0;; steps += STRIDE(steps), places++) {
                uint64_t before = prepare(lease, slow);

                trap_steps_begin(steps, interrupt);
                int r = read_either(lease, which, values);
                bool interrupted = trap_steps_end();

                check_equal(r, 0);
                check_either(lease, which, values, before);
                if (!interrupted)
                        return places;
        }
}

void try_each_instruction(struct pmud_lease *lease, void (*move)(void))
{
        move_now = move;
        unsigned one = try_steps(lease, 1, false), all = try_steps(lease, ALL, false);
        unsigned slow = try_steps(lease, ALL, true);

        note("interrupted at %u places of a read of one, %u of a read of all, %u of the slow path", one, all,
             slow);
        check(one > 10 && all > 10 && slow > all);
}
#endif

/* What a counter should read next, and whether a gap or a loss would be fair. */
struct expectation {
        uint64_t value;
        bool may_break;
};

struct walk {
        struct pmud_lease *lease;
        struct expectation counters[PMUD_MAX_EVENTS];
        unsigned count, exact, gaps, busy;
        bool stopped, troubled;
};

static void walk_read(struct walk *walk, unsigned which)
{
        uint64_t values[PMUD_MAX_EVENTS];
        int r = read_either(walk->lease, which, values);
        bool may_break = false;

        for (unsigned i = 0; i < walk->count; i++) {
                struct expectation *counter = &walk->counters[i];

                if (which != ALL && which != i)
                        continue;
                may_break |= counter->may_break;
                if (r == 0)
                        check_equal(values[i], counter->value);
                if (r >= 0)
                        *counter = (struct expectation){ values[i], .may_break = walk->troubled };
        }
        check(r == 0 || ((r == PMUD_GAP || r == -EBUSY) && may_break));
        ++*(r == 0 ? &walk->exact : r == PMUD_GAP ? &walk->gaps : &walk->busy);
}

static void walk_step(struct walk *walk, unsigned kinds, uint64_t most)
{
        unsigned choice = random_below(100), counter = random_below(walk->count);

        if (choice < 30) {
                uint64_t units = 1 + (random_below(most) >> (random_below(2) * random_below(40)));

                model_work(units);
                for (unsigned i = 0; !walk->stopped && i < walk->count; i++)
                        walk->counters[i].value += units * (i + 1);
                walk_read(walk, random_below(2) ? ALL : counter);
        } else if (choice < 50) {
                /* Unread, so that a whole visit to a kind of core can lie between two reads. */
                if (choice < 40)
                        model_migrate(random_below(kinds));
                else
                        model_switch_in_place();
                model_work(5);
                for (unsigned i = 0; !walk->stopped && i < walk->count; i++)
                        walk->counters[i].value += 5 * (i + 1);
        } else if (choice < 80)
                walk_read(walk, choice < 65 ? ALL : counter);
        else if (choice < 83) {
                walk->counters[counter].value = random_next() >> random_below(64);
                check_equal(pmud_write(walk->lease, counter, walk->counters[counter].value), 0);
        } else if (choice < 92) {
                walk->stopped = choice < 85;
                check_equal((walk->stopped ? pmud_stop : pmud_start)(walk->lease), 0);
        } else if (choice < 94) {
                model_take(random_below(kinds), true);
                walk->troubled = true;
                for (unsigned i = 0; i < walk->count; i++)
                        walk->counters[i].may_break = true;
        } else if (walk->troubled) {
                for (unsigned kind = 0; kind < kinds; kind++)
                        model_take(kind, false);
                check_equal(pmud_lease_recover(walk->lease), 0);
                walk->troubled = false;
        }
}

void try_random_steps(struct pmud_lease *lease, unsigned kinds, uint64_t most)
{
        struct walk walk = { .lease = lease, .count = pmud_lease_counters(lease) };

        for (unsigned i = 0; i < RANDOM_STEPS; i++)
                walk_step(&walk, kinds, most);
        note("%u exact reads, %u gaps, %u busy", walk.exact, walk.gaps, walk.busy);
        check(walk.exact > RANDOM_STEPS / 4 && walk.gaps > 0 && walk.busy > 0);
}
