/* A real MPI program that prints like nccl-tests, for hosts with no GPU. Its figures are made up.
 * Each host's behaviour is one word in /run/node/behaviour: socket, slow, wrong, hang, hang-alone
 * or die. Built with -DNO_MPI, it acts as nccl-tests does when built without MPI. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifndef NO_MPI
#include <mpi.h>
#endif

struct process { char host[64], behaviour[16]; };

static int any(const struct process *all, int count, const char *behaviour) {
    for (int i = 0; i < count; i++)
        if (!strcmp(all[i].behaviour, behaviour)) return 1;
    return 0;
}

static void log_network(const struct process *me, int spans_hosts) {
    const char *level = getenv("NCCL_DEBUG"), *path = getenv("NCCL_DEBUG_FILE");
    if (!level || strcmp(level, "INFO")) return;
    FILE *log = path ? fopen(path, "w") : NULL;
    if (!log) log = stdout;
    setlinebuf(log);
    int tcp = !strcmp(me->behaviour, "socket");
    const char *note = getenv("NCCL_LAB_NOTE");
#define INFO(format, ...) \
    fprintf(log, "%s:%d:%d [0] NCCL INFO " format "\n", me->host, getpid(), getpid(), __VA_ARGS__)
    static int calls;
    if (note && !calls++) INFO("NCCL_LAB_NOTE set by environment to %s", note);
    if (tcp) INFO("NET/IB : %s", "No device found.");
    INFO("Using network %s", tcp ? "Socket" : "IB");
    if (spans_hosts)
        INFO("Channel 00/0 : 0[0] -> 8[0] [send] via NET/%s", tcp ? "Socket/0" : "IB/0/GDRDMA");
}

int main(int argc, char **argv) {
    long first = 1 << 25, last = 1 << 25, factor = 2;
    int gpus = 1, rank = 0, count = 1, flag;
    while ((flag = getopt(argc, argv, "b:e:f:g:n:w:c:")) != -1) {
        if (flag == 'b') first = atol(optarg);
        if (flag == 'e') last = atol(optarg);
        if (flag == 'f') factor = atol(optarg);
        if (flag == 'g') gpus = atoi(optarg);
        if (flag == '?') return 0;
    }
    setlinebuf(stdout);
    static struct process me, all[1024];
    gethostname(me.host, sizeof me.host - 1);
    FILE *file = fopen("/run/node/behaviour", "r");
    if (!file || fscanf(file, "%15s", me.behaviour) != 1) me.behaviour[0] = 0;
    all[0] = me;
#ifndef NO_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    MPI_Allgather(&me, sizeof me, MPI_BYTE, all, sizeof me, MPI_BYTE, MPI_COMM_WORLD);
#endif
    int spans_hosts = strcmp(all[0].host, all[count - 1].host) != 0;
    if (rank == 0) {
        printf("# nThread 1 nGpus %d minBytes %ld maxBytes %ld step: %ld(factor)\n#\n", gpus, first, last, factor);
        for (int i = 0; i < count * gpus; i++)
            printf("#  Rank %2d Group  0 Pid %6d on %10s device %2d [0000:18:00] NVIDIA H100 80GB HBM3\n",
                   i, 1000 + i, all[i / gpus].host, i % 8);
        puts("#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong");
    }
    log_network(&me, spans_hosts);
    if (!strcmp(me.behaviour, "hang-alone")) for (;;) pause();
    if (spans_hosts && any(all, count, "hang")) for (;;) pause();
    if (spans_hosts && !strcmp(me.behaviour, "die")) { sleep(1); raise(SIGKILL); }
    if (spans_hosts && any(all, count, "die")) for (;;) pause();

    int ranks = count * gpus, wrong = any(all, count, "wrong");
    int reduces = strstr(argv[0], "all_reduce") != NULL, is_free = reduces && !getenv("NCCL_ALGO");
    double factor_of_bus = (reduces ? 2.0 : 1.0) * (ranks - 1) / ranks;
    double busbw = !is_free || ranks > 16 ? 368 : spans_hosts ? 465 : 475;
    if (spans_hosts && strstr(argv[0], "alltoall")) busbw = 44.0 * (ranks - 1) / (ranks - 8);
    if (spans_hosts && getenv("CUDA_VISIBLE_DEVICES")) busbw = 46;
    if (spans_hosts && any(all, count, "slow")) busbw /= 2;
    if (spans_hosts && any(all, count, "socket")) busbw = 3;
    for (long size = first; rank == 0 && size <= last; size *= factor) {
        printf("%12ld  %12ld     float     sum      -1", size, size / 4);
        if (size == last) { /* As in a real job, the row waits while rank 0 logs. */
            fflush(stdout);
            usleep(100000);
            log_network(&me, spans_hosts);
            usleep(100000);
        }
        double time_us = 25 + size * factor_of_bus / busbw / 1e3, algbw = size / time_us / 1e3;
        for (int placement = 0; placement < 2; placement++)
            printf("  %7.1f  %6.2f  %6.2f  %6d", time_us, algbw, algbw * factor_of_bus, wrong);
        puts("");
    }
    if (rank == 0)
        printf("# Out of bounds values : %s\n# Avg bus bandwidth    : %g \n#\n", wrong ? "2 FAILED" : "0 OK", busbw);
#ifndef NO_MPI
    MPI_Finalize();
#endif
    return 0;
}
