// Does what C's test suites do, and prints a line for each probe.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <netdb.h>
#include <poll.h>
#include <pty.h>
#include <pwd.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

// Each probe is a process, which this ends.
#define NEED(condition) \
	do { \
		if (!(condition)) { \
			printf("failed: %s: %s\n", #condition, strerror(errno)); \
			exit(0); \
		} \
	} while (0)

static void tcp(void) {
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}, local, peer;
	socklen_t size = sizeof address;
	int on = 1, error, listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	NEED(listener >= 0 && client >= 0);
	NEED(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
	NEED(!bind(listener, (void *)&address, size) && !listen(listener, 1) && !getsockname(listener, (void *)&address, &size));
	NEED(!connect(client, (void *)&address, size) || errno == EINPROGRESS);
	NEED(poll(&(struct pollfd){client, POLLOUT}, 1, -1) == 1);
	NEED(!getsockopt(client, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) && !error);
	NEED(accept(listener, (void *)&peer, &size) >= 0 && !getsockname(client, (void *)&local, &size));
	NEED(local.sin_port == peer.sin_port && local.sin_addr.s_addr == peer.sin_addr.s_addr);
}

static void tcp_shared_port(void) {
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t size = sizeof address;
	for (int i = 0, on = 1; i < 2; i++) {
		int listener = socket(AF_INET, SOCK_STREAM, 0);
		NEED(listener >= 0 && !setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on));
		NEED(!bind(listener, (void *)&address, size) && !listen(listener, 1) && !getsockname(listener, (void *)&address, &size));
	}
}

// Programs ask for the families that the machine has addresses of.
static void localhost_lookup(void) {
	struct addrinfo *found, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
	NEED(!getaddrinfo("localhost", "80", &hints, &found));
	hints.ai_family = AF_UNSPEC, hints.ai_flags = AI_ADDRCONFIG;
	NEED(!getaddrinfo("localhost", "80", &hints, &found));
}

// share has a child write to a file's memory, or with -1 to anonymous memory.
static void share(int file) {
	NEED(file < 0 || !ftruncate(file, 1));
	char *memory = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
	NEED(memory != MAP_FAILED);
	if (!fork()) {
		*memory = 7;
		_exit(0);
	}
	NEED(wait(NULL) > 0 && *memory == 7);
}

static void shared_mapping(void) {
	int file = memfd_create("probes", 0);
	NEED(file >= 0);
	share(file);
	share(-1);
}

static void posix_shm(void) {
	int file = shm_open("/probes", O_RDWR | O_CREAT, 0600);
	NEED(file >= 0 && !shm_unlink("/probes"));
	share(file);
	NEED(sem_open("/probes", O_CREAT, 0600, 1) != SEM_FAILED && !sem_unlink("/probes"));
}

static void sysv_ipc(void) {
	int id = shmget(IPC_PRIVATE, 1, 0600);
	NEED(id >= 0 && shmat(id, NULL, 0) != (void *)-1 && !shmctl(id, IPC_RMID, NULL));
}

static void message_queue(void) {
	mqd_t queue = mq_open("/probes", O_RDWR | O_CREAT, 0600, NULL);
	NEED(queue != -1 && !mq_send(queue, "x", 1, 0) && !mq_unlink("/probes"));
}

static void workers(void) {
	int status;
	pid_t worker = fork();
	while (!worker) pause();
	NEED(!kill(worker, SIGSTOP) && waitpid(worker, &status, WUNTRACED) == worker && WIFSTOPPED(status));
	NEED(!kill(worker, SIGKILL) && waitpid(worker, &status, 0) == worker && WTERMSIG(status) == SIGKILL);
}

// As debuggers and sanitizers do.
static void trace_child(void) {
	pid_t worker = fork();
	while (!worker) pause();
	long result = ptrace(PTRACE_SEIZE, worker, 0, 0);
	NEED(!kill(worker, SIGKILL) && !result);
}

static void signals(void) {
	sigset_t blocked;
	NEED(!sigprocmask(SIG_BLOCK, NULL, &blocked) && sigisemptyset(&blocked));
	NEED(signal(SIGPIPE, SIG_DFL) == SIG_DFL && signal(SIGTERM, SIG_DFL) == SIG_DFL && signal(SIGCHLD, SIG_DFL) == SIG_DFL);
}

static void terminal(void) {
	int master, slave;
	struct stat status;
	char line[8];
	NEED(!openpty(&master, &slave, NULL, NULL, NULL));
	NEED(ttyname(slave) && !strcmp(ttyname(slave), ptsname(master)));
	NEED(!stat(ttyname(slave), &status) && status.st_uid == getuid());
	NEED(write(master, "hello\n", 6) == 6 && read(slave, line, sizeof line) == 6);
}

static void tmp_by_name(void) {
	char first[] = "/tmp/probesXXXXXX", second[] = "/var/tmp/probesXXXXXX";
	NEED(mkstemp(first) >= 0 && !unlink(first));
	NEED(mkstemp(second) >= 0 && !unlink(second));
}

// glibc does not look at TMPDIR here.
static void c_tmpfile(void) {
	FILE *file = tmpfile();
	struct stat status;
	NEED(file && fputc('x', file) == 'x' && !fseek(file, 0, SEEK_SET) && fgetc(file) == 'x');
	NEED(!fstat(fileno(file), &status) && status.st_nlink == 0);
}

static void extended_attributes(void) { NEED(!setxattr("probes.c", "user.probe", "x", 1, 0)); }

static void user_lookup(void) {
	struct stat status;
	NEED(getpwuid(getuid()) && getpwnam("root") && getpwnam("nobody"));
	NEED(!stat("probes.c", &status) && status.st_uid == getuid());
}

static void permissions(void) {
	int file = open("private", O_CREAT | O_WRONLY, 0);
	NEED(file >= 0 && open("private", O_RDONLY) < 0 && errno == EACCES);
	NEED(!fchown(file, getuid(), getgid()));
}

static void become_root(void) {
	NEED(chown("probes.c", 0, 0));
	int error = errno;
	NEED(setuid(0) && errno == error);
	puts(strerror(error));
	exit(0);
}

static void probe(const char *name, void (*run)(void)) {
	int status;
	printf("%s: ", name);
	fflush(stdout);
	if (!fork()) {
		run();
		puts("ok");
		exit(0);
	}
	if (wait(&status) < 0 || status) printf("failed: status %d\n", status);
}

int main(void) {
	probe("tcp", tcp);
	probe("tcp-shared-port", tcp_shared_port);
	probe("localhost-lookup", localhost_lookup);
	probe("shared-mapping", shared_mapping);
	probe("posix-shm", posix_shm);
	probe("sysv-ipc", sysv_ipc);
	probe("message-queue", message_queue);
	probe("workers", workers);
	probe("trace-child", trace_child);
	probe("signals", signals);
	probe("terminal", terminal);
	probe("tmp-by-name", tmp_by_name);
	probe("tmpfile", c_tmpfile);
	probe("extended-attributes", extended_attributes);
	probe("user-lookup", user_lookup);
	probe("permissions", permissions);
	probe("become-root", become_root);
}
