/*
 * A client for the shell tests:
 *
 *      hold lease|feed EVENTS [LABEL [COUNT]]
 *
 * Opens COUNT of them and prints the last one's id, or the refusal as "ERRNO reason message". It ends, with
 * the read's errno as its exit code, once the last one can no longer be read.
 *
 *      hold other-protocol EVENTS
 *
 * Asks for a lease as a program with another protocol number would, prints 0 once it has an answer, and
 * waits.
 */
#include <err.h>
#include <pmud.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/util.h"
#include "proto/connection.h"

#define PAUSE_US 20000
#define PATIENCE_MS 60000

static int ask_with_another_protocol(char *events)
{
        int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
        struct sockaddr_un address = { AF_UNIX };
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        Pmud__Wire__Request request = REQUEST(OPEN, .open = &open);

        open.events = events;
        request.serial = 1;
        request.has_version = true;
        request.version = PROTOCOL_VERSION - 1;
        snprintf(address.sun_path, sizeof(address.sun_path), "%s", pmud_socket_path(NULL));
        if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
            pmud_frame_send(fd, &request.base, NULL, 0) < 0 || recv(fd, &(char){ 0 }, 1, 0) < 0)
                err(1, "cannot ask pmud");
        puts("0");
        fflush(stdout);
        return pause();
}

int main(int argc, char **argv)
{
        if (argc < 3)
                errx(2, "usage: hold lease|feed EVENTS [LABEL [COUNT]]");
        if (strcmp(argv[1], "other-protocol") == 0)
                return ask_with_another_protocol(argv[2]);

        const struct pmud_options options = { .size = sizeof(options),
                                              .label = argv[3],
                                              .timeout_ms = PATIENCE_MS };
        bool is_feed = strcmp(argv[1], "feed") == 0;
        struct pmud_lease *lease = NULL;
        struct pmud_feed *feed = NULL;
        struct pmud_error error;
        int r = 0;

        for (long count = argc > 4 ? strtol(argv[4], NULL, 10) : 1; r >= 0 && count > 0; count--)
                r = is_feed ? pmud_feed_open(&feed, argv[2], &options, &error)
                            : pmud_lease_open(&lease, argv[2], &options, &error);
        if (r < 0)
                printf("%s %s %s\n", strerrorname_np(-r), error.reason, error.message);
        else
                printf("%ju\n", (uintmax_t)(is_feed ? pmud_feed_id(feed) : pmud_lease_id(lease)));
        fflush(stdout);
        if (r < 0)
                _exit(1); /* what is open stays so, and is no leak */

        while (r >= 0 || r == -EAGAIN || r == -ESTALE) {
                uint64_t values[PMUD_MAX_EVENTS];

                usleep(PAUSE_US);
                r = is_feed ? pmud_feed_read(feed, values, NULL) : pmud_read(lease, values);
        }
        _exit(-r);
}
