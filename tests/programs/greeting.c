/* greeting SOCKET: connects, and prints how many bytes the first read gives. */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char bytes[256];
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    alarm(300);
    strncpy(address.sun_path, argv[argc - 1], sizeof address.sun_path - 1);
    if (connect(fd, (struct sockaddr *)&address, sizeof address))
        err(99, "connect");
    printf("%zd\n", read(fd, bytes, sizeof bytes));
    return 0;
}
