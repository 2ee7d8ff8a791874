#include "launch/serve/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/io/file.h"

static void socket_close(void *socket)
{
    close(*(int *)socket);
}

static void addresses_free(void *addresses)
{
    freeaddrinfo(addresses);
}

/* Gives -1 and sets errno on failure. Connections inherit TCP_NODELAY, so that no token waits for the next. */
static int socket_listen(Pool *pool, const struct addrinfo *address)
{
    int *opened = POOL_NEW(pool, int, 1);
    int on = 1;
    *opened = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (*opened < 0)
        return -1;
    pool_defer(pool, socket_close, opened);
    setsockopt(*opened, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(*opened, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return bind(*opened, address->ai_addr, address->ai_addrlen) == 0 && listen(*opened, SOMAXCONN) == 0 ? *opened : -1;
}

static Listener listener_describe(Pool *pool, int socket)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    ASSERT(getsockname(socket, (struct sockaddr *)&address, &size) == 0 &&
           getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                       NI_NUMERICHOST | NI_NUMERICSERV) == 0);
    return (Listener){socket, pool_format(pool, strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port),
                      strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0};
}

/* The usual soft limit allows fewer clients than the queue has room for. */
static void descriptors_allow_all(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int64_t file_descriptors_left(void)
{
    Pool pool = {0};
    StringList open;
    int64_t used = folder_list(&pool, "/proc/self/fd", &open, &(Error){0}) ? open.count : 0;
    pool_free(&pool);
    return sysconf(_SC_OPEN_MAX) - used;
}

bool listener_open(Pool *pool, const char *host, int64_t port, Listener *listener, Error *error)
{
    struct addrinfo *address = NULL;
    const char *service = pool_format(pool, "%lld", (long long)port);
    int problem = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address);
    if (problem)
        return FAIL_INPUT(error, "--host '%s' names no address: %s", host, gai_strerror(problem));
    pool_defer(pool, addresses_free, address);
    int socket = socket_listen(pool, address);
    /* A name may stand for ::1 too, on a host without IPv6. */
    while (socket < 0 && errno != EADDRINUSE && (address = address->ai_next))
        socket = socket_listen(pool, address);
    if (socket < 0)
        return FAIL_INPUT(error, "cannot listen on port %s of %s: %s; choose another --port or --host", service, host,
                          strerror(errno));
    *listener = listener_describe(pool, socket);
    descriptors_allow_all();
    return true;
}
