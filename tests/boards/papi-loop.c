/*
 * A program that knows only PAPI. It prints by how much two loops differ in PAPI_TOT_INS, which is 2,000,000,
 * and in PAPI_TOT_CYC. read(2) fails meanwhile, so the counts come by PAPI's rdpmc path.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <papi.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/harness/arch.h"

#define TURNS 1000000

static void must(int result, const char *what)
{
        if (result < 0) {
                fprintf(stderr, "%s: %s\n", what, PAPI_strerror(result));
                exit(EXIT_FAILURE);
        }
}

static void forbid_read(void)
{
        struct sock_filter filter[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_read, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };

        must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
        must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, filter }), "seccomp");
}

/* The least of several, since a tick in mid-read makes PAPI read again. */
static __attribute__((noinline)) void measure(int set, unsigned long turns, long long least[2])
{
        for (int run = 0; run < 5; run++) {
                long long before[2], after[2];

                must(PAPI_read(set, before), "PAPI_read");
                spin(turns);
                must(PAPI_read(set, after), "PAPI_read");
                for (int i = 0; i < 2; i++)
                        least[i] =
                                run == 0 || after[i] - before[i] < least[i] ? after[i] - before[i] : least[i];
        }
}

int main(void)
{
        long long shorter[2], longer[2];
        int set = PAPI_NULL;

        must(PAPI_library_init(PAPI_VER_CURRENT), "PAPI_library_init");
        must(PAPI_create_eventset(&set), "PAPI_create_eventset");
        must(PAPI_add_event(set, PAPI_TOT_INS), "PAPI_TOT_INS");
        must(PAPI_add_event(set, PAPI_TOT_CYC), "PAPI_TOT_CYC");
        must(PAPI_start(set), "PAPI_start");
        forbid_read();
        measure(set, 1000, shorter);
        measure(set, 1000 + TURNS, longer);
        printf("%lld %lld\n", longer[0] - shorter[0], longer[1] - shorter[1]);
        return 0;
}
