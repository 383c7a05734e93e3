/* enter CGROUP_PROCS UID GID COMMAND...: starts a test's command inside its sandbox, in a session
 * of its own, with nothing of the test runner's. A terminal on standard input becomes its own. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 5)
        errx(99, "usage: enter CGROUP_PROCS UID GID COMMAND...");
    if (write(open(argv[1], O_WRONLY), "0", 1) != 1)
        err(99, "%s", argv[1]);
    for (int fd = 3; fd < 256; fd++)
        close(fd);
    if (setsid() < 0 || (isatty(0) && ioctl(0, TIOCSCTTY, 0)))
        err(99, "session");
    /* The raw call also resets the two signals that glibc keeps for itself. */
    long by_default[4] = {0};
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, by_default, NULL, 8);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    struct rlimit core;
    getrlimit(RLIMIT_CORE, &core);
    core.rlim_cur = 0;
    setrlimit(RLIMIT_CORE, &core);
    umask(022);
    uid_t uid = atol(argv[2]);
    if (uid != geteuid() && (setgroups(0, NULL) || setgid(atol(argv[3])) || setuid(uid)))
        err(99, "cannot become user %u", uid);
    execvp(argv[4], argv + 4);
    err(99, "%s", argv[4]);
}
