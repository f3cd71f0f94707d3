#include <ctype.h>
#include <getopt.h>
#include <grp.h>
#include <ini.h>
#include <inttypes.h>
#include <pwd.h>
#include <string.h>

#include "base/text.h"
#include "daemon/config.h"

#define EXIT_USAGE 2
#define WORD_MAX 200 /* inih's longest line */
#define BLANKS " \t\r\n"

struct parser {
        struct policy policy;
        FILE *file;
        int line, bad_line;
        unsigned lists_seen;
        struct pmud_error problem;
};

static int reject(struct pmud_error *error, const char *text, const char *why)
{
        char shown[WORD_MAX];

        return pmud_fail(error, -EINVAL, "bad-config", "\"%s\" %s",
                         pmud_text_escape(text, shown, sizeof(shown)), why);
}

static bool look_up(const char *name, bool group, uint32_t *id)
{
        const struct group *found_group = group ? getgrnam(name) : NULL;
        const struct passwd *found_user = group ? NULL : getpwnam(name);

        if (found_group)
                *id = found_group->gr_gid;
        if (found_user)
                *id = found_user->pw_uid;
        return found_group || found_user;
}

static int add_member(struct members *members, const char *word, struct pmud_error *error)
{
        bool group = word[0] == '@';
        char lower[WORD_MAX], *end;
        uint32_t id = 0;

        snprintf(lower, sizeof(lower), "%s", word + group);
        for (char *c = lower; *c; c++)
                *c = (char)tolower((unsigned char)*c);

        if (!group && (strcmp(lower, "all") == 0 || strcmp(lower, "none") == 0)) {
                members->everyone |= lower[0] == 'a';
                return 0;
        }

        unsigned long long number = strtoull(lower, &end, 10);
        if (isdigit((unsigned char)lower[0]) && !*end && number < UINT32_MAX)
                id = number;
        else if (!look_up(word + group, group, &id) && !look_up(lower, group, &id))
                return reject(
                        error, word,
                        group ? "is not a group on this machine; create it, or give its number"
                              : "is not a user on this machine; write a group as @NAME, or give a number");

        if (members->count == MEMBERS_MAX)
                return reject(error, word, "is one name too many for a list (64); put the users in a group");
        members->items[members->count].group = group;
        members->items[members->count++].id = id;
        return 0;
}

static int add_members(struct members *members, const char *list, struct pmud_error *error)
{
        CLEANUP(freep) char *copy = strdup(list);
        char *rest = NULL;
        int r = copy ? 0 : pmud_fail_memory(error);

        for (char *word = copy ? strtok_r(copy, BLANKS ",", &rest) : NULL; r == 0 && word;
             word = strtok_r(NULL, BLANKS ",", &rest))
                r = add_member(members, word, error);
        return r;
}

/* Case, and the choice between '-', '_' and spaces, make no difference to a section or a key. */
static bool name_is(const char *text, const char *name)
{
        for (;; text++, name++) {
                text += strspn(text, BLANKS "-_");
                name += strspn(name, "-");
                if (tolower((unsigned char)*text) != *name)
                        return false;
                if (!*name)
                        return true;
        }
}

static int parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *ret,
                        struct pmud_error *error)
{
        char *end, why[96];
        uint64_t value = strtoull(text, &end, 10);

        snprintf(why, sizeof(why), "is not a whole number from %" PRIu64 " to %" PRIu64 "; write digits only",
                 least, most);
        if (!isdigit((unsigned char)text[0]) || *end || value < least || value > most)
                return reject(error, text, why);
        *ret = value;
        return 0;
}

static int parse_size(const char *text, uint64_t *ret, struct pmud_error *error)
{
        static const char *const units[][3] = {
                { "", "b", "b" }, { "k", "kb", "kib" }, { "m", "mb", "mib" }, { "g", "gb", "gib" }
        };
        char *end;
        uint64_t value = strtoull(text, &end, 10);

        end += strspn(end, BLANKS);
        for (unsigned power = 0; isdigit((unsigned char)text[0]) && power < ARRAY_SIZE(units); power++)
                for (size_t i = 0; i < ARRAY_SIZE(units[power]); i++)
                        if (strcasecmp(end, units[power][i]) == 0 &&
                            value <= (uint64_t)INT64_MAX >> (10 * power)) {
                                *ret = value << (10 * power);
                                return 0;
                        }
        return reject(error, text, "is not a size; write one such as 512K, 64M or 1G");
}

static int parse_switch(const char *text, bool *ret, struct pmud_error *error)
{
        static const char *const words[] = { "no", "yes", "off", "on", "false", "true", "0", "1" };

        for (size_t i = 0; i < ARRAY_SIZE(words); i++)
                if (strcasecmp(text, words[i]) == 0) {
                        *ret = i % 2;
                        return 0;
                }
        return reject(error, text, "is neither yes nor no; write one of them");
}

static int parse_access(const char *text, struct cpus *no_access, struct pmud_error *error)
{
        struct cpus on = { 0 };

        if (strcasecmp(text, "all") == 0)
                memset(&on, 0xff, sizeof(on));
        else if (strcasecmp(text, "none") != 0 && (!text[0] || pmud_cpus_parse(&on, text) < 0))
                return reject(error, text, "is not a list of CPUs; write all, none, or one such as 0-3,8");
        memset(no_access, 0xff, sizeof(*no_access));
        pmud_cpus_remove(no_access, &on);
        return 0;
}

static int set_allow(struct parser *parser, const char *key, const char *value)
{
        for (unsigned right = 0; right < N_RIGHTS; right++) {
                if (!name_is(key, right_names[right]))
                        continue;
                /* A key's first line replaces its default list, and further lines add to it. */
                if (!(parser->lists_seen & 1U << right))
                        parser->policy.allowed[right] = (struct members){ 0 };
                parser->lists_seen |= 1U << right;
                return add_members(&parser->policy.allowed[right], value, &parser->problem);
        }
        return reject(
                &parser->problem, key,
                "is not a key of [allow]; it has lease, kernel, feeds, cpu-feeds, energy, cgroups, interrupts, "
                "other-processes and observe");
}

static int set_quota(struct parser *parser, const char *key, const char *value)
{
        for (unsigned resource = 0; resource < N_RESOURCES; resource++) {
                uint64_t *quota = &parser->policy.quota[resource];

                if (name_is(key, resource_names[resource]))
                        return resource == RESOURCE_MEMORY
                                       ? parse_size(value, quota, &parser->problem)
                                       : parse_number(value, 0, INT32_MAX, quota, &parser->problem);
        }
        return reject(&parser->problem, key,
                      "is not a key of [quota]; it has connections, leases, feeds, memory and region-files");
}

static int set(struct parser *parser, const char *section, const char *key, const char *value)
{
        struct policy *policy = &parser->policy;
        struct pmud_error *error = &parser->problem;

        if (name_is(section, "allow"))
                return set_allow(parser, key, value);
        if (name_is(section, "quota"))
                return set_quota(parser, key, value);
        if (name_is(section, "feeds"))
                return name_is(key, "min-interval-ms")
                               ? parse_number(value, 1, 60000, &policy->min_interval_ms, error)
                               : reject(error, key, "is not a key of [feeds]; it has min-interval-ms");
        if (!section[0])
                return reject(
                        error, key,
                        "stands before any section; put it under [allow], [counters], [feeds] or [quota]");
        if (!name_is(section, "counters"))
                return reject(error, section,
                              "is not a section; there are [allow], [counters], [feeds] and [quota]");

        if (name_is(key, "access"))
                return parse_access(value, &policy->no_access, error);
        if (name_is(key, "reserve"))
                return parse_number(value, 0, 32, &policy->reserve, error);
        if (name_is(key, "implicit-kernel"))
                return parse_switch(value, &policy->implicit_kernel, error);
        if (name_is(key, "recorder"))
                return parse_switch(value, &policy->recorder, error);
        return reject(error, key,
                      "is not a key of [counters]; it has access, reserve, implicit-kernel and recorder");
}

static int on_value(void *context, const char *section, const char *key, const char *value)
{
        struct parser *parser = context;
        char plain[WORD_MAX];
        size_t length = strlen(value);
        bool quoted = length >= 2 && value[0] == value[length - 1] && strchr("\"'", value[0]);

        snprintf(plain, sizeof(plain), "%.*s", (int)length - 2 * quoted, value + quoted);
        if (set(parser, section, key, plain) < 0)
                parser->bad_line = parser->line;
        return !parser->bad_line;
}

static char *stop_reading(struct parser *parser, const char *why)
{
        pmud_fail(&parser->problem, -EINVAL, "bad-config", "%s", why);
        parser->bad_line = parser->line;
        return NULL;
}

/* Hands inih a line without its comment and its indentation, which inih would take for a continuation. */
static char *next_line(char *line, int size, void *context)
{
        struct parser *parser = context;
        bool comment = false;
        int used = 0, c = parser->bad_line ? EOF : getc(parser->file);

        if (c == EOF)
                return NULL;
        for (parser->line++; c != EOF && c != '\n' && c != '\r'; c = getc(parser->file)) {
                if (c == '\0')
                        return stop_reading(
                                parser, "this is not UTF-8 text (UTF-16, perhaps); save the file as UTF-8");
                bool full = used >= size - 2 || used >= WORD_MAX - 2;

                /* A comment cannot start within a word, or "0-3;8" would silently lose its end. */
                comment |= (c == '#' || c == ';') && (used == 0 || isblank(line[used - 1]));
                if (comment || (isblank(c) && (used == 0 || full)))
                        continue;
                if (used > 0 && line[0] == '[' && !isblank(c) && memchr(line, ']', used))
                        return stop_reading(parser, "text follows the [section]; give it a line of its own");
                if (full)
                        return stop_reading(
                                parser,
                                "the line is too long; a list may go on in another line with the same key");
                line[used++] = (char)c;
                if (used == 3 && memcmp(line, "\xef\xbb\xbf", 3) == 0)
                        used = 0;
        }
        if (c == '\r' && (c = getc(parser->file)) != '\n')
                ungetc(c, parser->file);
        line[used++] = '\n';
        line[used] = '\0';
        return line;
}

/* If the machine lacks the default group or user, nobody gets their rights. */
static void set_defaults(struct policy *policy)
{
        policy_init(policy, geteuid());
        add_member(&policy->allowed[RIGHT_LEASE], "@pmu", NULL);
        policy->allowed[RIGHT_FEEDS] = policy->allowed[RIGHT_INTERRUPTS] = policy->allowed[RIGHT_LEASE];
        add_member(&policy->allowed[RIGHT_OBSERVE], "pmud-export", NULL);
}

int config_parse(struct policy *ret, FILE *file, const char *name, struct pmud_error *error)
{
        struct parser parser = { .file = file };

        set_defaults(&parser.policy);
        int line = ini_parse_stream(next_line, &parser, on_value, &parser);

        if (line < 0)
                return pmud_fail_memory(error);
        if (line > 0 && line != parser.bad_line)
                return pmud_fail(error, -EINVAL, "bad-config",
                                 "%s:%d: this is neither [section] nor key = value; see pmud.conf(5)", name,
                                 line);
        if (parser.bad_line)
                return pmud_fail(error, -EINVAL, "bad-config", "%s:%d: %s", name, parser.bad_line,
                                 parser.problem.message);
        if (ferror(file))
                return pmud_fail(error, -EIO, "bad-config",
                                 "%s cannot be read to its end; check that it is a plain file", name);
        *ret = parser.policy;
        return 0;
}

int config_load(struct policy *ret, const char *path, bool optional, struct pmud_error *error)
{
        CLEANUP(fclosep) FILE *file = path ? fopen(path, "re") : NULL;

        if (file)
                return config_parse(ret, file, path, error);
        if (path && !(optional && errno == ENOENT))
                return pmud_fail(error, -errno, "bad-config",
                                 "cannot open %s: %m; check its path and its permissions", path);
        set_defaults(ret);
        return 0;
}

int config_allow(struct policy *policy, const char *list, struct pmud_error *error)
{
        int r = 0;

        for (unsigned right = 0; r == 0 && right < N_RIGHTS; right++)
                if (right != RIGHT_OBSERVE && right != RIGHT_OTHER_PROCESSES)
                        r = add_members(&policy->allowed[right], list, error);
        return r;
}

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
        ret->is_private = options->command;
        return r;
}
