/* The reader of pmud.conf. An input is a file. */
#undef NDEBUG
#include <assert.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>

#include "daemon/config.h"
#include "tests/fuzz/fuzz.h"

/* Names are looked up here, so that random ones never reach the machine's directory service. */
struct passwd *__wrap_getpwnam(const char *name);
struct group *__wrap_getgrnam(const char *name);

struct passwd *__wrap_getpwnam(const char *name)
{
        static struct passwd user = { .pw_uid = 1000 };

        return name[0] == 'p' ? &user : NULL;
}

struct group *__wrap_getgrnam(const char *name)
{
        static struct group group = { .gr_gid = 2000 };

        return name[0] == 'p' ? &group : NULL;
}

static int parse(struct policy *policy, const char *text, size_t size, struct pmud_error *error)
{
        CLEANUP(fclosep) FILE *file = fmemopen((void *)text, size, "r");

        memset(policy, 0x5a, sizeof(*policy));
        return config_parse(policy, file, "f", error);
}

static void check_refusal(const struct policy *policy, const struct pmud_error *error, size_t size)
{
        char *end;
        unsigned long line = strtoul(error->message + 2, &end, 10);

        assert(error->code == -EINVAL && strncmp(error->message, "f:", 2) == 0);
        assert(line >= 1 && line <= size && *end == ':');
        for (const char *c = error->message; *c; c++)
                assert((unsigned char)*c >= ' ');
        for (size_t i = 0; i < sizeof(*policy); i++)
                assert(((const char *)policy)[i] == 0x5a);
}

static void check_same(const struct policy *a, const struct policy *b)
{
        for (unsigned right = 0; right < N_RIGHTS; right++) {
                assert(a->allowed[right].count <= MEMBERS_MAX);
                assert(a->allowed[right].count == b->allowed[right].count);
                assert(a->allowed[right].everyone == b->allowed[right].everyone);
        }
        assert(memcmp(a->quota, b->quota, sizeof(a->quota)) == 0);
        assert(pmud_cpus_equal(&a->no_access, &b->no_access));
        assert(a->reserve == b->reserve && a->implicit_kernel == b->implicit_kernel);
        assert(a->min_interval_ms == b->min_interval_ms && a->min_interval_ms > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        CLEANUP(freep) char *windows = malloc(3 + 2 * size);
        struct pmud_error error = { 0 }, other_error = { 0 };
        struct policy policy, other;
        size_t used = 0;

        if (size == 0)
                return 0;

        /* The same file with a BOM and CRLF must mean the same. */
        for (const char *bom = "\xef\xbb\xbf"; *bom; bom++)
                windows[used++] = *bom;
        for (size_t i = 0; i < size; i++) {
                if (data[i] == '\n' && (i == 0 || data[i - 1] != '\r'))
                        windows[used++] = '\r';
                windows[used++] = (char)data[i];
        }

        int r = parse(&policy, (const char *)data, size, &error);
        assert(parse(&other, windows, used, &other_error) == r);
        assert(strcmp(error.message, other_error.message) == 0);
        if (r < 0)
                check_refusal(&policy, &error, size);
        else
                check_same(&policy, &other);
        return 0;
}
