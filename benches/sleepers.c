/* sleepers COUNT: becomes COUNT processes like those of floor.c, says "ready", and ends in 30 s. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int started[2];
    char byte;
    if (argc != 2 || pipe(started))
        errx(2, "usage: sleepers COUNT");
    pid_t child = 1;
    for (long left = atol(argv[1]); left > 1 && child > 0; left--)
        child = fork();
    if (child < 0)
        err(1, "fork");
    alarm(30);
    close(started[1]);
    if (child > 0 && read(started[0], &byte, 1) == 0)
        dprintf(1, "ready\n");
    pause();
}
