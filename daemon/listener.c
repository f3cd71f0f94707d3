#include <libgen.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/text.h"
#include "daemon/listener.h"

/* The backlog is short, so that a client's turn comes soon behind a flood. When it is full, clients wait. */
#define BACKLOG 64

static int fail_path(struct pmud_error *error, int code, const char *path)
{
        return pmud_fail(error, code, "no-socket",
                         "cannot listen at %s: %s; %schoose another path with --socket", path,
                         strerror(-code),
                         code == -EACCES ? "run pmud as root or as `pmud -- COMMAND`, or " : "");
}

/* Only a socket that nobody listens at is taken over. */
static int clear_path(const struct sockaddr_un *address, struct pmud_error *error)
{
        CLEANUP(closep) int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        struct stat file;

        if (lstat(address->sun_path, &file) < 0)
                return 0;
        if (!S_ISSOCK(file.st_mode))
                return fail_path(error, -EEXIST, address->sun_path);
        if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno != ECONNREFUSED)
                return pmud_fail(
                        error, -EADDRINUSE, "no-socket",
                        "a daemon listens at %s already; stop it, or choose another path with --socket",
                        address->sun_path);
        return unlink(address->sun_path) < 0 ? fail_path(error, -errno, address->sun_path) : 0;
}

static int bind_to(int fd, const struct sockaddr_un *address)
{
        /* The socket is open to all users, and the policy decides who is served. */
        mode_t mask = umask(0);
        char folder[sizeof(address->sun_path)];

        memcpy(folder, address->sun_path, sizeof(folder));
        mkdir(dirname(folder), 0755);
        umask(0111);

        int r = bind(fd, (const struct sockaddr *)address, sizeof(*address)) < 0 ? -errno : 0;
        umask(mask);
        return r;
}

int listener_open(struct listener *listener, const char *path, struct pmud_error *error)
{
        struct sockaddr_un address = { .sun_family = AF_UNIX };

        if (!path) {
                /* The folder is not under $TMPDIR, which the users of --allow often cannot enter. */
                char folder[] = "/tmp/pmud-XXXXXX";

                if (!mkdtemp(folder))
                        return fail_path(error, -errno, "a new folder in /tmp");
                chmod(folder, 0755);
                snprintf(listener->folder, sizeof(listener->folder), "%s", folder);
                snprintf(address.sun_path, sizeof(address.sun_path), "%s/pmud.sock", folder);
        } else if (!path[0] || strlen(path) >= sizeof(address.sun_path))
                return fail_path(error, path[0] ? -ENAMETOOLONG : -ENOENT, path);
        else
                text_copy(address.sun_path, sizeof(address.sun_path), path);

        int r = clear_path(&address, error);
        if (r < 0)
                return r;

        CLEANUP(closep) int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        if ((r = fd < 0 ? -errno : bind_to(fd, &address)) < 0)
                return fail_path(error, r, address.sun_path);
        memcpy(listener->path, address.sun_path, sizeof(listener->path));
        if (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) < 0 || listen(fd, BACKLOG) < 0)
                return fail_path(error, -errno, address.sun_path);
        return take_fd(&fd);
}

void listener_remove(struct listener *listener)
{
        if (listener->path[0])
                unlink(listener->path);
        if (listener->folder[0])
                rmdir(listener->folder);
}
