// Adds up the ranks' numbers with an all-reduce. Each rank also writes its process id and its node to the
// file `ranks`. With an argument, the ranks go on reducing until a file of that name exists.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum, done;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    // A rank has a copy of mpirun's variables, and its parent has those of its own node.
    char path[32], *variable = NULL;
    size_t room;
    sprintf(path, "/proc/%d/environ", getppid());
    FILE *variables = fopen(path, "r");
    while (getdelim(&variable, &room, 0, variables) > 0 && strncmp(variable, "DUNLIN_NODE=", 12)) {}

    FILE *ranks = fopen("ranks", "a");
    fprintf(ranks, "%d %d %s\n", rank, getpid(), variable + 12);
    fclose(ranks);

    do {
        int sees_file = argc < 2 || access(argv[1], F_OK) == 0;
        MPI_Allreduce(&sees_file, &done, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        usleep(20000);
    } while (!done);
    if (rank == 0) printf("%d ranks add up to %d\n", size, sum);
    return MPI_Finalize();
}
