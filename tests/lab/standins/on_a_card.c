/* Stands in for a llama-server that was built for CUDA. It keeps its own command, and runs the CPU build at REAL. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    if (!fork()) {
        for (int at = 1; at < count - 1; at++)
            if (!strcmp(words[at], "--device")) words[at + 1] = "none";
        execv(REAL, words);
    }
    int status;
    wait(&status);
    return WEXITSTATUS(status);
}
