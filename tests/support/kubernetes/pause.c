/* A pod's first process. It holds the namespaces, and its orphans are reaped for it. */
#include <signal.h>
#include <unistd.h>

int main(void) {
    signal(SIGCHLD, SIG_IGN);
    signal(SIGTERM, _exit);
    for (;;) pause();
}
