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

/* Returns -1 and sets errno on failure. Connections inherit TCP_NODELAY, so that no token waits for the next. */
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
    if (bind(*opened, address->ai_addr, address->ai_addrlen) != 0 || listen(*opened, SOMAXCONN) != 0)
        return -1;
    return *opened;
}

/* Tries each address in turn, since a name may also stand for ::1 on a host without IPv6. */
static int socket_listen_any(Pool *pool, const struct addrinfo *addresses)
{
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        int socket = socket_listen(pool, address);
        if (socket >= 0 || errno == EADDRINUSE)
            return socket;
    }
    return -1;
}

static Listener listener_describe(Pool *pool, int socket)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    ASSERT(getsockname(socket, (struct sockaddr *)&address, &size) == 0);
    ASSERT(getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                       NI_NUMERICHOST | NI_NUMERICSERV) == 0);
    bool is_ipv6 = strchr(host, ':') != NULL;
    return (Listener){
        .socket = socket,
        .url = pool_format(pool, is_ipv6 ? "http://[%s]:%s" : "http://%s:%s", host, port),
        .is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0,
    };
}

/* The usual soft limit allows fewer clients than the request queue holds. */
static void file_limit_raise(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

bool listener_open(Pool *pool, const char *host, int64_t port, Listener *listener, Error *error)
{
    struct addrinfo *addresses = NULL;
    const char *service = pool_format(pool, "%lld", (long long)port);
    int status = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (status)
        return FAIL_INPUT(error, "--host '%s' names no address: %s", host, gai_strerror(status));
    pool_defer(pool, addresses_free, addresses);
    int socket = socket_listen_any(pool, addresses);
    if (socket < 0)
        return FAIL_INPUT(error, "cannot listen on port %s of %s: %s; choose another --port or --host", service, host,
                          strerror(errno));
    *listener = listener_describe(pool, socket);
    file_limit_raise();
    return true;
}

int64_t file_descriptors_left(void)
{
    Pool pool = {0};
    StringList open;
    int64_t used = folder_list(&pool, "/proc/self/fd", &open, &(Error){0}) ? open.count : 0;
    pool_free(&pool);
    return sysconf(_SC_OPEN_MAX) - used;
}
