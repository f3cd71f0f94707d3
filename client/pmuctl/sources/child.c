#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "client/pmuctl/options.h"
#include "client/pmuctl/sources/child.h"

static const int passed_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };
static struct sigaction saved_actions[ARRAY_SIZE(passed_signals)];
static volatile sig_atomic_t running_pidfd = -1, command_pid;

static void pass_signal(int number, siginfo_t *info, void *context)
{
        int saved = errno;

        /* The terminal's signals have reached the whole process group. */
        if (info->si_code != SI_KERNEL)
                syscall(SYS_pidfd_send_signal, running_pidfd, number, NULL, 0);
        errno = saved;
}

static _Noreturn void hold_then_exec(char **command, int channel)
{
        char go;

        if (TEMP_FAILURE_RETRY(recv(channel, &go, sizeof(go), 0)) != sizeof(go))
                _exit(EXIT_FAILURE);
        execvp(command[0], command);

        int cause = errno;
        send(channel, &cause, sizeof(cause), MSG_NOSIGNAL);
        _exit(EXIT_CODE_OF_EXEC(cause));
}

int child_fork(struct child *child, char **command, void (*prepare)(int channel, const void *context),
               const void *context, struct pmud_error *error)
{
        int ends[2];

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
                return pmud_fail_system(error, -errno, "start the command");

        CLEANUP(closep) int theirs = ends[1];
        child->channel = ends[0];
        child->name = command[0];

        /* If SIGCHLD was inherited as ignored, the kernel would throw the command's status away. */
        sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
        child->pid = fork();
        if (child->pid < 0)
                return pmud_fail_system(error, -errno, "start the command");
        if (child->pid == 0) {
                signal(SIGCHLD, inherited);
                closep(&child->channel);
                if (prepare)
                        prepare(theirs, context);
                hold_then_exec(command, theirs);
        }

        child->pidfd = (int)syscall(SYS_pidfd_open, child->pid, 0);
        return child->pidfd < 0 ? pmud_fail_system(error, -errno, "watch the command") : 0;
}

void child_pass_socket(const char *socket)
{
        if (!socket)
                return;

        /* Pass an absolute path if it fits, since the command may change its directory. */
        CLEANUP(freep) char *whole = realpath(socket, NULL);
        bool fits = whole && strlen(whole) < sizeof((struct sockaddr_un){ 0 }.sun_path);
        setenv("PMUD_SOCKET", fits && socket[0] != '/' ? whole : socket, true);
}

/* The command itself is left for child_wait(), which needs its status. */
static void collect_orphans(int number)
{
        int saved = errno;

        for (;;) {
                siginfo_t ended = { 0 };

                if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) < 0 || ended.si_pid == 0 ||
                    ended.si_pid == command_pid)
                        break;
                waitpid(ended.si_pid, NULL, WNOHANG);
        }
        errno = saved;
}

void child_adopt_orphans(const struct child *child)
{
        struct sigaction collect = { .sa_handler = collect_orphans, .sa_flags = SA_RESTART | SA_NOCLDSTOP };
        sigset_t set;

        command_pid = child->pid;
        sigaction(SIGCHLD, &collect, NULL);
        sigemptyset(&set);
        sigaddset(&set, SIGCHLD);
        sigprocmask(SIG_UNBLOCK, &set, NULL);
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
}

bool child_exec(struct child *child)
{
        struct sigaction pass = { .sa_sigaction = pass_signal, .sa_flags = SA_SIGINFO | SA_RESTART };
        int cause;

        running_pidfd = child->pidfd;
        for (size_t i = 0; i < ARRAY_SIZE(passed_signals); i++)
                sigaction(passed_signals[i], &pass, &saved_actions[i]);

        send(child->channel, "", 1, MSG_NOSIGNAL);
        if (TEMP_FAILURE_RETRY(recv(child->channel, &cause, sizeof(cause), 0)) != sizeof(cause))
                return true;
        say("cannot run %s: %s", child->name, strerror(cause));
        return false;
}

uint64_t process_user_ns(pid_t pid, bool with_children)
{
        char path[64], text[1024];
        uint64_t own, children;

        snprintf(path, sizeof(path), "/proc/%d/stat", pid);

        const char *fields =
                pmud_file_read(AT_FDCWD, path, text, sizeof(text)) < 0 ? NULL : strrchr(text, ')');
        /* These are utime and cutime, the 14th and the 16th. */
        if (!fields ||
            sscanf(fields, ") %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %" SCNu64 " %*s %" SCNu64, &own,
                   &children) != 2)
                return 0;
        return (own + (with_children ? children : 0)) * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
}

int child_wait(struct child *child)
{
        int status = W_EXITCODE(EXIT_FAILURE, 0);

        TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
        child->pid = 0;
        for (size_t i = 0; running_pidfd >= 0 && i < ARRAY_SIZE(passed_signals); i++)
                sigaction(passed_signals[i], &saved_actions[i], NULL);
        running_pidfd = -1;
        return EXIT_CODE_OF_STATUS(status);
}

void child_clear(struct child *child)
{
        if (child->pid > 0) {
                kill(child->pid, SIGKILL);
                child_wait(child);
        }
        closep(&child->pidfd);
        closep(&child->channel);
}

/* Finds the file that execvp would run. */
static bool find_program(const char *program, char path[PATH_MAX], struct stat *file)
{
        const char *folder = strchr(program, '/') ? "" : getenv("PATH") ?: "/bin:/usr/bin";

        for (;;) {
                int length = (int)strcspn(folder, ":");

                snprintf(path, PATH_MAX, "%.*s%s%s", length, folder, length ? "/" : "", program);
                if (stat(path, file) == 0 && S_ISREG(file->st_mode) && access(path, X_OK) == 0)
                        return true;
                if (!folder[length])
                        return false;
                folder += length + 1;
        }
}

bool is_program(const char *program)
{
        char path[PATH_MAX];
        struct stat file;

        return find_program(program, path, &file);
}

bool exec_detaches_counters(const char *program)
{
        char path[PATH_MAX];
        struct statvfs mount;
        struct stat file;

        if (!find_program(program, path, &file))
                return false;
        if (access(path, R_OK) < 0)
                return true;
        if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 ||
            (statvfs(path, &mount) == 0 && (mount.f_flag & ST_NOSUID)))
                return false;
        return ((file.st_mode & S_ISUID) && file.st_uid != geteuid()) ||
               ((file.st_mode & S_ISGID) && file.st_gid != getegid()) ||
               (geteuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0);
}

/* A library next to pmuctl, as in a build folder, comes before the installed one. */
static int find_library(char path[PATH_MAX], struct pmud_error *error)
{
        static const char *const places[] = { ".", "../preload" };
        CLEANUP(freep) char *self = realpath("/proc/self/exe", NULL);
        char tried[PATH_MAX];

        for (size_t i = 0; self && i < ARRAY_SIZE(places); i++) {
                snprintf(tried, sizeof(tried), "%.*s/%s/" PRELOAD_NAME, (int)(strrchr(self, '/') - self),
                         self, places[i]);
                if (realpath(tried, path))
                        return 0;
        }
        snprintf(path, PATH_MAX, "%s", PMUD_LIBDIR "/" PRELOAD_NAME);
        if (access(path, R_OK) < 0)
                return pmud_fail(error, -EOPNOTSUPP, "no-library", "cannot read %s; install libpmud2", path);
        return 0;
}

/* Why the program would not load the library, or NULL. Of a script or an unreadable file, nothing is known.
 */
static const char *find_obstacle(const char *path)
{
        CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        ElfW(Ehdr) header;
        ElfW(Phdr) segment;
        struct stat file;

        if (fd < 0 || fstat(fd, &file) < 0 || pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
            memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
                return NULL;
        if (((file.st_mode & S_ISUID) && file.st_uid != getuid()) ||
            ((file.st_mode & S_ISGID) && file.st_gid != getgid()) ||
            (getuid() != 0 && fgetxattr(fd, "security.capability", NULL, 0) > 0))
                return "gains privilege when it starts";
        if (header.e_ident[EI_CLASS] != (sizeof(long) == 8 ? ELFCLASS64 : ELFCLASS32))
                return "is built for another architecture";

        for (size_t i = 0; i < header.e_phnum; i++)
                if (pread(fd, &segment, sizeof(segment), (off_t)(header.e_phoff + i * header.e_phentsize)) !=
                            sizeof(segment) ||
                    segment.p_type == PT_INTERP)
                        return NULL;
        return "is linked statically";
}

int preload_into(const char *program, bool loop, struct pmud_error *error)
{
        char path[PATH_MAX];
        struct stat file;
        const char *obstacle = find_program(program, path, &file) ? find_obstacle(path) : NULL;
        const char *others = getenv("LD_PRELOAD") ?: "";
        char *list;

        if (obstacle)
                return pmud_fail(error, -EOPNOTSUPP, "no-preload",
                                 "%.200s %s, so no library can be preloaded into it and this cannot work; "
                                 "use another build of it, or count it whole with `pmuctl stat`",
                                 path, obstacle);

        int r = find_library(path, error);
        if (r < 0)
                return r;
        if (strpbrk(path, " :"))
                return pmud_fail(error, -EOPNOTSUPP, "no-library",
                                 "LD_PRELOAD cannot name %.200s, for the blank or colon in it; move pmud",
                                 path);

        /* Libraries that are preloaded already stay first, as a sanitizer's must. */
        if (asprintf(&list, "%s%s%s", others, *others ? ":" : "", path) < 0)
                return pmud_fail_memory(error);
        r = setenv("LD_PRELOAD", list, true) < 0 || (loop && setenv("PMUD_LOOP", "1", true) < 0)
                    ? pmud_fail_memory(error)
                    : 0;
        free(list);
        return r;
}
