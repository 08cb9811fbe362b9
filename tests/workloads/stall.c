// Stands in for a file server that has stopped answering.
//
// usage: stall FILE READS
// Prints "ready", lets READS reads of FILE through, and holds up all later ones until its input
// ends. Prints "holding" at the first of those. Only reads through descriptors that are opened
// after "ready" are sure to be seen.

#include <fcntl.h>
#include <sys/fanotify.h>

#include "steps.h"

int main(int count, char **arguments) {
    if (count != 3) FAIL("usage: stall FILE READS");
    int group = fanotify_init(FAN_CLASS_CONTENT, O_RDONLY);
    if (fanotify_mark(group, FAN_MARK_ADD, FAN_ACCESS_PERM, AT_FDCWD, arguments[1]))
        FAIL("cannot hold up reads: that takes root and CONFIG_FANOTIFY_ACCESS_PERMISSIONS");
    print_results("ready");
    for (int left = atoi(arguments[2]); left > 0; left--) {
        struct fanotify_event_metadata event;
        if (read(group, &event, sizeof event) < 0) FAIL("cannot read an event");
        struct fanotify_response answer = {event.fd, FAN_ALLOW};
        if (write(group, &answer, sizeof answer) < 0) FAIL("cannot answer");
        close(event.fd);
    }
    struct fanotify_event_metadata held;
    struct pollfd either[] = {{group, POLLIN, 0}, {0, POLLIN, 0}};
    if (poll(either, 2, -1) > 0 && either[0].revents && read(group, &held, sizeof held) > 0)
        print_results("holding");
    while (getchar() != EOF) {}
}
