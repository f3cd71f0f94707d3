#include <getopt.h>
#include <string.h>

#include "daemon/config.h"
#include "daemon/options.h"

#define EXIT_USAGE 2

static const char help[] =
        "Usage: pmud [OPTION]... [-- COMMAND...]\n"
        "Hands hardware performance counters to the threads that ask for them.\n"
        "With a command, it is a private instance that lives as long as the command.\n"
        "\n"
        "  --socket PATH          listen there, not at " PMUD_DEFAULT_SOCKET "\n"
        "  --config FILE          read that policy, not " POLICY_PATH "\n"
        "  --allow all|USER|@GROUP  let them lease, count kernel mode and interrupts, and read every feed\n"
        "  --sysroot DIR          find the PMUs under DIR, which holds sys/ and proc/\n"
        "  --no-switch            leave the kernel's switch for user access as it is\n"
        "  --verbose              log every grant, in a private instance too\n"
        "  --check-config         check the policy, and exit\n"
        "  --set-switches[=USER]  as root, prepare for a daemon that runs as USER, and exit\n"
        "  --version, --help\n"
        "\n"
        "See pmud(8) and pmud.conf(5).\n";

static int fail_usage(const char *what, const char *word)
{
        if (what)
                fprintf(stderr, "pmud: %s%s; ", what, word);
        fputs("see pmud --help\n", stderr);
        return EXIT_USAGE;
}

int options_parse(struct options *options, int argc, char **argv)
{
        const struct option known[] = {
                { "socket", required_argument, NULL, 's' },
                { "config", required_argument, NULL, 'c' },
                { "allow", required_argument, NULL, 'a' },
                { "sysroot", required_argument, NULL, 'r' },
                { "no-switch", no_argument, &options->no_switch, true },
                { "verbose", no_argument, NULL, 'v' },
                { "check-config", no_argument, &options->check_config, true },
                { "set-switches", optional_argument, NULL, 'w' },
                { "version", no_argument, NULL, 'V' },
                { "help", no_argument, NULL, 'h' },
                { 0 },
        };

        for (int option; (option = getopt_long(argc, argv, "+hvV", known, NULL)) >= 0;)
                switch (option) {
                case 's':
                        options->socket = optarg;
                        break;
                case 'c':
                        options->config = optarg;
                        break;
                case 'a':
                        if (options->n_allows == ALLOWS_MAX)
                                return fail_usage("too many --allow options: join them with commas", "");
                        options->allows[options->n_allows++] = optarg;
                        break;
                case 'r':
                        options->sysroot = optarg;
                        break;
                case 'v':
                        options->verbose = true;
                        break;
                case 'w':
                        options->set_switches = true;
                        options->switch_user = optarg;
                        break;
                case 'V':
                        puts("pmud " PMUD_VERSION);
                        return EXIT_SUCCESS;
                case 'h':
                        fputs(help, stdout);
                        return EXIT_SUCCESS;
                case '?':
                        return fail_usage(NULL, NULL);
                }

        bool dashes = optind > 1 && strcmp(argv[optind - 1], "--") == 0;
        if (optind < argc && !dashes)
                return fail_usage("a command goes after `--`, as in pmud -- ", argv[optind]);
        if (optind == argc && dashes)
                return fail_usage("there is no command after `--`", "");
        options->command = dashes ? argv + optind : NULL;
        return -1;
}

int options_policy(const struct options *options, struct policy *ret, struct pmud_error *error)
{
        /* A private instance is its user's own, and the machine's policy is not meant for it. */
        const char *path = options->config ?: options->command ? NULL : POLICY_PATH;
        int r = config_load(ret, path, !options->config, error);

        for (size_t i = 0; r >= 0 && i < options->n_allows; i++)
                r = config_allow(ret, options->allows[i], error);
        return r;
}
