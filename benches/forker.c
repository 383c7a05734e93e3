/* forker COUNT [PROGRAM]: forks COUNT children one after another, each of which runs PROGRAM or
 * just exits, and prints the microseconds that this took. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long micros(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        errx(2, "usage: forker COUNT [PROGRAM]");
    long start = micros();
    for (long left = atol(argv[1]); left > 0; left--) {
        pid_t child = fork();
        if (child < 0)
            err(1, "fork");
        if (child == 0)
            _exit(argc > 2 ? execv(argv[2], argv + 2) : 0);
        int status;
        if (waitpid(child, &status, 0) < 0 || status)
            errx(1, "a child failed");
    }
    printf("%ld\n", micros() - start);
}
