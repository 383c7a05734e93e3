/* dying MODE [NUMBER]: a test program that ends, or has children end, in a chosen way.
 * Where a mode waits for a line on standard input, it first prints its pid. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_t main_thread;

static _Noreturn void crash(void)
{
    volatile int *volatile nowhere = NULL;
    *nowhere = 1;
    abort();
}

static void await_line(void)
{
    char c;
    dprintf(1, "%d\n", getpid());
    if (read(0, &c, 1) < 0)
        err(99, "read");
}

static void *idle(void *unused)
{
    for (;;)
        pause();
    return unused;
}

static void *nothing(void *unused) { return unused; }

static void *crash_as_worker(void *unused)
{
    (void)unused;
    prctl(PR_SET_NAME, "worker");
    crash();
}

static void *crash_after_main(void *unused)
{
    (void)unused;
    pthread_join(main_thread, NULL);
    crash();
}

static void *exec_shell(void *unused)
{
    execl("/bin/sh", "sh", "-c", "kill -ABRT $$", (char *)NULL);
    return unused;
}

static pthread_t thread(void *(*body)(void *))
{
    pthread_t id;
    if (pthread_create(&id, NULL, body, NULL))
        errx(99, "cannot start a thread");
    return id;
}

static void exit_1(int signal)
{
    (void)signal;
    _exit(1);
}

/* Forks a child with this very pid, as soon as it is free. Needs root. */
static pid_t fork_as(pid_t pid)
{
    struct clone_args args = {
        .exit_signal = SIGCHLD, .set_tid = (unsigned long)&pid, .set_tid_size = 1};
    pid_t child;
    while ((child = syscall(SYS_clone3, &args, sizeof args)) < 0)
        if (errno != EEXIST)
            err(99, "clone3");
    return child;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "crash";
    int number = argc > 2 ? atoi(argv[2]) : 0;
#define MODE(name) if (!strcmp(mode, name))
    alarm(120);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    main_thread = pthread_self();
    MODE("crash") crash();
    MODE("wait-then-crash") { await_line(); crash(); }
    MODE("wait-then-child") { await_line(); if (!fork()) crash(); wait(NULL); return 0; }
    MODE("rename") { prctl(PR_SET_NAME, "a\x1b[2J\n\xff"); crash(); }
    MODE("thread") { thread(idle); thread(crash_as_worker); idle(NULL); }
    MODE("after-main") { thread(crash_after_main); pthread_exit(NULL); }
    MODE("thread-exec") { thread(idle); thread(exec_shell); idle(NULL); }
    MODE("caught") { signal(SIGSEGV, exit_1); thread(idle); thread(crash_as_worker); idle(NULL); }
    MODE("join-then-fail") { pthread_join(thread(nothing), NULL); return 3; }
    MODE("sibling") {
        int ends[2];
        char c;
        await_line();
        if (pipe(ends))
            err(99, "pipe");
        if (!syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0))
            crash();
        close(ends[1]);
        return read(ends[0], &c, 1);
    }
    MODE("forks") {
        for (int i = 0; i < number; i++) {
            if (!fork())
                _exit(0);
            wait(NULL);
        }
        await_line();
        return 0;
    }
    /* The same events as from fork, in a fraction of the time. */
    MODE("vforks") {
        for (int i = 0; i < number; i++) {
            if (!vfork())
                _exit(0);
            wait(NULL);
        }
        await_line();
        return 0;
    }
    /* The child with the given pid has a child that crashes, and then aborts. */
    MODE("as") {
        if (!fork_as(number)) {
            prctl(PR_SET_NAME, argv[3]);
            if (!fork())
                crash();
            wait(NULL);
            abort();
        }
        wait(NULL);
        return 0;
    }
    MODE("as-waiting") {
        if (!fork_as(number)) { await_line(); crash(); }
        wait(NULL);
        return 0;
    }
    errx(99, "unknown mode %s", mode);
}
