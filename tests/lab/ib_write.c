/* Meets its other end over TCP as perftest does, and prints its tables. The figures are made up.
 * The server starts to listen late, takes one connection, and waits for it for ever. */
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "--help")) return puts("--report_gbits"), 0;
    char *port = argv[2], *server = strcmp(argv[argc - 2], "-i") ? argv[argc - 1] : NULL;
    char behaviour[16] = "";
    FILE *file = fopen("/run/node/behaviour", "r");
    if (file && fscanf(file, "%15s", behaviour) == 1 && !strcmp(behaviour, "hang")) for (;;) pause();

    struct addrinfo *address, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    hints.ai_flags = server ? 0 : AI_PASSIVE;
    if (getaddrinfo(server, port, &hints, &address)) return 1;
    int sock = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (!server) {
        usleep(100000);
        setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
        if (bind(sock, address->ai_addr, address->ai_addrlen) || listen(sock, 1)) return 1;
        return accept(sock, NULL, NULL) < 0;
    }
    if (connect(sock, address->ai_addr, address->ai_addrlen))
        return fprintf(stderr, "Couldn't connect to %s:%s\n", server, port), 1;
    if (strstr(argv[0], "_lat"))
        puts(" #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec]\n"
             " 2 1000 1.7 4.0 1.8 1.9 0.1");
    else
        puts(" #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n"
             " 1048576 69000 0.00 388.20 0.046");
}
