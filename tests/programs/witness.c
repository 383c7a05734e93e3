/* witness NAME [LAST]: prints "NAME ready", then "NAME got N" for each signal, in place of its
 * action. It exits 0 after signal number LAST, or five minutes with none. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int last = argc > 2 ? atoi(argv[2]) : 0;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    dprintf(1, "%s ready\n", argv[1]);
    for (;;) {
        int number = sigtimedwait(&all, NULL, &(struct timespec){300, 0});
        if (number < 0 && errno == EINTR)
            continue;
        dprintf(1, "%s got %d\n", argv[1], number);
        if (number < 0 || number == last)
            return 0;
    }
}
