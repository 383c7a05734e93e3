/* An MPI rank that leaves a child in a session of its own, and prints the sum of all ranks'
 * numbers. Rank and child stay for five minutes. Build it with mpicc. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, sum, has_left[2];
    char byte;
    if (pipe(has_left))
        return 99;
    if (!fork()) {
        setsid();
        close(has_left[1]);
        execlp("sleep", "sleep", "300", (char *)NULL);
        return 99;
    }
    close(has_left[1]);
    if (read(has_left[0], &byte, 1))
        return 99;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    /* The MPI library catches these. */
    signal(SIGSEGV, SIG_DFL);
    signal(SIGHUP, SIG_DFL);
    dprintf(1, "sum %d pid %d\n", sum, getpid());
    for (unsigned left = 300; left;)
        left = sleep(left);
    return 0;
}
