/* hog MIB: fills that much memory, says "full" and stays for five minutes. SIGTERM makes it say
   "saved" and exit 0. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static void save(int sig)
{
    (void)sig;
    _exit(write(STDOUT_FILENO, "saved\n", 6) != 6);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    size_t size = strtoul(argv[1], NULL, 10) << 20;
    volatile char *memory = malloc(size);
    if (!memory)
        return 1;
    signal(SIGTERM, save);
    alarm(300);
    for (size_t at = 0; at < size; at += 4096)
        memory[at] = 1;
    if (write(STDOUT_FILENO, "full\n", 5) != 5)
        return 1;
    for (;;)
        pause();
}
