/* minx-serve keeps its memory budget, whatever it is sent. MINX_TEST_REQUESTS lengthens the mixed load. */
#include <math.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zlib.h>

#include "core/buffer.h"
#include "core/log.h"
#include "core/math/rng.h"
#include "core/number.h"
#include "tests/launch/support/vision_models.h"

VISION_SUITE(serve_budget);

#define KEY "Authorization: Bearer k"
#define USER_SAYS(content) "'messages': [{'role': 'user', 'content': " content "}]"
#define SEEDED "'seed': 1, 'ignore_eos': true, "

enum {
    BUDGET = 100 * MIB,
    CLIENTS = 8,  /* of the mixed load */
    UPLOADS = 40, /* of 16 MiB in the flood, with the key and again without it */
    SILENT = 300, /* clients in the flood that never finish their headers */
};

/* One kind of request in the load. */
typedef struct {
    const char *route, *body;
    int status;          /* what an idle server gives it */
    bool may_get_429;    /* a busy server may give it that instead */
    int flood_copies;    /* how many the flood sends at once */
    int per_mille;       /* its share of the mixed load */
    const char *choices; /* the text of an idle server's `choices` */
} RequestKind;

typedef struct {
    RequestKind kinds[32];
    int count;
    _Atomic int64_t next, end; /* indices of the mixed load's requests */
    _Atomic bool is_over;
    _Atomic int64_t served, too_large, deferred, abandoned, health_checks;
    double slowest_health;
    pthread_mutex_t mutex;
    char failure[512]; /* the first response that was not as expected */
} Load;

static void failure_record(Load *load, const char *route, int status, const char *body)
{
    pthread_mutex_lock(&load->mutex);
    if (!load->failure[0])
        snprintf(load->failure, sizeof load->failure, "%s got %d: %.400s", route, status, body);
    pthread_mutex_unlock(&load->mutex);
}

static void big_endian_append(Buffer *file, uint32_t value)
{
    uint32_t bytes = htobe32(value);
    buffer_append(file, (Text){(char *)&bytes, sizeof bytes});
}

static void png_chunk_append(Buffer *file, const char *type, const void *content, uint32_t size)
{
    big_endian_append(file, size);
    int64_t start = file->size;
    buffer_append(file, text_of(type));
    buffer_append(file, (Text){(char *)content, size});
    big_endian_append(file, (uint32_t)crc32(0, (Bytef *)file->bytes + start, (uInt)(file->size - start)));
}

/* Writes a black square with one bit for each pixel, which is tiny as a file and large once decoded. */
static const char *png_create(uint32_t side)
{
    uLong row_bytes = 1 + side / 8; /* with the filter's byte */
    uLong raw_size = side * row_bytes;
    uLong packed_size = compressBound(raw_size);
    Bytef *packed = POOL_NEW(test_pool(), Bytef, packed_size);
    ASSERT(compress(packed, &packed_size, POOL_NEW(test_pool(), Bytef, raw_size), raw_size) == Z_OK);
    enum { IHDR_BYTES = 13 };
    const struct {
        uint32_t width, height;
        uint8_t bit_depth, color_type, compression, filter, interlace;
    } header = {.width = htobe32(side), .height = htobe32(side), .bit_depth = 1};
    Buffer file = {0};
    buffer_append(&file, text_of("\x89PNG\r\n\x1a\n"));
    png_chunk_append(&file, "IHDR", &header, IHDR_BYTES);
    png_chunk_append(&file, "IDAT", packed, (uint32_t)packed_size);
    png_chunk_append(&file, "IEND", "", 0);
    bytes_put("black.png", file.bytes, file.size);
    free(file.bytes);
    return "black.png";
}

/* Writes a progressive JPEG whose pixels would fit in memory, but not with the coefficients that libjpeg keeps. */
static const char *jpeg_create(void)
{
    Text bytes = text_get(SOURCE_FOLDER "/tests/fixtures/images/kinds/progressive-ycck.jpg");
    char *frame = memmem(bytes.bytes, bytes.size, "\xff\xc2", 2);
    const uint16_t sides[] = {htobe16(3000), htobe16(3000)};
    enum { SIDES_OFFSET = 5 }; /* after the SOF2 marker, its length and the precision */
    memcpy(frame + SIDES_OFFSET, sides, sizeof sides);
    bytes_put("wide.jpg", bytes.bytes, bytes.size);
    return "wide.jpg";
}

static const char *image_question(const char *path)
{
    return quoted("{" SEEDED "'max_tokens': 2, 'logprobs': true, " USER_SAYS(
                      "[{'type': 'image_url', 'image_url': {'url': 'data:image/png;base64,%s'}}]") "}",
                  shell_ok("base64 -w 0 %s", path).out);
}

/* Returns the response from `choices` up to `usage`, which leaves out all that differs from one request to the next. */
static const char *choices_of(ClientResponse response)
{
    const char *choices = strstr(response.body, "\"choices\"");
    char *usage = choices ? strstr(choices, "\"usage\"") : NULL;
    if (usage)
        *usage = '\0';
    return choices ? choices : response.body;
}

static ClientResponse kind_send(Pool *pool, const RequestKind *kind)
{
    return client_request(pool, test_server.port, "POST", kind->route, KEY "\nExpect:", kind->body);
}

static void load_create(Load *load)
{
    const char *text = repeated("a b ", 4000000);
    const char *stops = repeated(quoted("'%s',", repeated("a", 1024)), 63);
    const char *many =
        "{" SEEDED USER_SAYS("'a'") ", 'n': 128, 'logprobs': true, 'top_logprobs': 20, 'max_tokens': %d}";
    const RequestKind kinds[] = {
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{" SEEDED "'prompt': 'A sum of many small parts', 'logprobs': 2}"),
         .status = 200,
         .flood_copies = 4,
         .per_mille = 300},
        {.route = CHAT_ROUTE,
         .body = quoted("{" SEEDED USER_SAYS("'Hi'") ", 'max_tokens': 5, 'n': 2}"),
         .status = 200,
         .flood_copies = 4,
         .per_mille = 200},
        {.route = CHAT_ROUTE,
         .body = image_question("pictures/red/1.png"),
         .status = 200,
         .may_get_429 = true,
         .flood_copies = 2,
         .per_mille = 100},
        {.route = "/tokenize",
         .body = quoted("{'prompt': 'rain', 'return_token_strs': true}"),
         .status = 200,
         .flood_copies = 2,
         .per_mille = 200},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{'prompt': 'a', 'n': 0}"),
         .status = 400,
         .flood_copies = 1,
         .per_mille = 100},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{" SEEDED "'prompt': 'a', 'stop': [%s'aaaa']}", stops),
         .status = 200,
         .may_get_429 = true,
         .flood_copies = 2,
         .per_mille = 5},
        /* These fit, but not many of them at once. */
        {.route = CHAT_ROUTE,
         .body = quoted(many, 8),
         .status = 200,
         .may_get_429 = true,
         .flood_copies = 2,
         .per_mille = 1},
        {.route = "/tokenize",
         .body = quoted("{'prompt': '%.1000000s'}", text),
         .status = 200,
         .may_get_429 = true,
         .flood_copies = 4,
         .per_mille = 1},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{'prompt': [%s1]}", repeated("1,", 300000)),
         .status = 400,
         .may_get_429 = true,
         .flood_copies = 4,
         .per_mille = 1},
        {.route = CHAT_ROUTE,
         .body = image_question(png_create(2400)),
         .status = 200,
         .may_get_429 = true,
         .flood_copies = 4,
         .per_mille = 1},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{" SEEDED "'prompt': 'a'%s}", repeated(" ", 16 * MIB - 64)),
         .status = 200,
         .may_get_429 = true,
         .flood_copies = UPLOADS,
         .per_mille = 1},
        /* These never do. */
        {.route = CHAT_ROUTE,
         .body = quoted(many, 500),
         .status = 413,
         .may_get_429 = true,
         .flood_copies = 2,
         .per_mille = 2},
        {.route = "/tokenize",
         .body = quoted("{'prompt': '%s'}", text),
         .status = 413,
         .may_get_429 = true,
         .flood_copies = 1,
         .per_mille = 1},
        {.route = "/tokenize",
         .body = quoted("{'prompt': '%s', 'return_token_strs': true}", text),
         .status = 413,
         .may_get_429 = true,
         .flood_copies = 1,
         .per_mille = 1},
        {.route = CHAT_ROUTE,
         .body = image_question(png_create(12000)),
         .status = 413,
         .may_get_429 = true,
         .flood_copies = 2,
         .per_mille = 2},
        {.route = CHAT_ROUTE,
         .body = image_question(jpeg_create()),
         .status = 413,
         .may_get_429 = true,
         .flood_copies = 2,
         .per_mille = 2},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{'prompt': [%s{}]}", repeated("{},", 300000)),
         .status = 413,
         .may_get_429 = true,
         .flood_copies = 2,
         .per_mille = 1},
        {.route = CHAT_ROUTE,
         .body = quoted("{" USER_SAYS("[%s'']") "}", repeated("'',", 200000)),
         .status = 413,
         .may_get_429 = true,
         .flood_copies = 2,
         .per_mille = 1},
    };
    *load = (Load){.count = COUNT_OF(kinds), .mutex = PTHREAD_MUTEX_INITIALIZER};
    memcpy(load->kinds, kinds, sizeof kinds);
}

/* Sends each kind to the idle server, and keeps its choices. */
static void load_record_idle(Load *load)
{
    for (RequestKind *kind = load->kinds; kind < load->kinds + load->count; kind++) {
        ClientResponse response = kind_send(test_pool(), kind);
        cr_assert_eq(response.status, kind->status, "%.100s got %d: %.300s", kind->body, response.status,
                     response.body);
        kind->choices = choices_of(response);
    }
}

static void kind_check(Load *load, const RequestKind *kind)
{
    Pool pool = {0};
    ClientResponse response = kind_send(&pool, kind);
    bool is_as_idle =
        response.status == kind->status && (response.status != 200 || strcmp(choices_of(response), kind->choices) == 0);
    if (!is_as_idle && !(response.status == 429 && kind->may_get_429))
        failure_record(load, pool_format(&pool, "%.80s", kind->body), response.status, response.body);
    if (response.status == 200)
        load->served++;
    else if (response.status == 413)
        load->too_large++;
    else if (response.status == 429)
        load->deferred++;
    pool_free(&pool);
}

static void *health_watch(void *context)
{
    Load *load = context;
    while (!load->is_over) {
        Pool pool = {0};
        double start = clock_seconds();
        ClientResponse response = client_request(&pool, test_server.port, "GET", "/health", NULL, NULL);
        if (response.status != 200)
            failure_record(load, "/health", response.status, response.body);
        load->slowest_health = fmax(load->slowest_health, clock_seconds() - start);
        load->health_checks++;
        pool_free(&pool);
        usleep(20000);
    }
    return NULL;
}

/* Sends a POST with the key, and at most `sent` bytes of its body. Returns the socket. */
static int upload_begin(Pool *pool, const char *route, const char *body, int sent)
{
    return server_send_raw(
        pool_format(pool, "POST %s HTTP/1.1\r\nHost: localhost\r\n" KEY "\r\nContent-Length: %zu\r\n\r\n%.*s", route,
                    strlen(body), sent, body));
}

typedef struct {
    Load *load;
    const RequestKind *kind; /* NULL for an upload without the key */
    pthread_t thread;
} Sender;

static void *sender_run(void *context)
{
    const Sender *sender = context;
    kind_check(sender->load, sender->kind);
    return NULL;
}

/* Uploads without the key. It sends all but the last byte before it reads, as many clients do. */
static void *keyless_run(void *context)
{
    static const char piece[64 * KIB] = "";
    const Sender *sender = context;
    Pool pool = {0};
    int socket = server_send_raw("POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16777216\r\n\r\n");
    send(socket, piece, sizeof piece - 1, MSG_NOSIGNAL);
    for (size_t sent = sizeof piece; sent < 16 * MIB; sent += sizeof piece)
        send(socket, piece, sizeof piece, MSG_NOSIGNAL);
    ClientResponse response = client_read_response(&pool, socket);
    if (response.status != 401)
        failure_record(sender->load, "an upload without the key", response.status, response.body);
    pool_free(&pool);
    return NULL;
}

static void flood_send(Load *load)
{
    Sender senders[200];
    int count = 0;
    int silent[SILENT];
    int spinning[4]; /* one for each worker */
    for (int i = 0; i < COUNT_OF(spinning); i++)
        spinning[i] = upload_begin(test_pool(), CHAT_ROUTE, quoted(SPIN_REQUEST), INT32_MAX);
    for (int i = 0; i < SILENT; i++)
        silent[i] = server_send_raw(quoted("GET /health HTTP/1.1\r\nHost: localhost\r\nCookie: %60000d", i));
    for (int i = 0; i < UPLOADS; i++)
        senders[count++] = (Sender){.load = load};
    for (const RequestKind *kind = load->kinds; kind < load->kinds + load->count; kind++)
        for (int i = 0; i < kind->flood_copies; i++)
            senders[count++] = (Sender){.load = load, .kind = kind};
    for (Sender *sender = senders; sender < senders + count; sender++)
        ASSERT(pthread_create(&sender->thread, NULL, sender->kind ? sender_run : keyless_run, sender) == 0);
    usleep(500000);
    for (int i = 0; i < COUNT_OF(spinning); i++)
        close(spinning[i]);
    for (int i = 0; i < count; i++)
        pthread_join(senders[i].thread, NULL);
    for (int i = 0; i < SILENT; i++)
        close(silent[i]);
}

/* Sends a slow request, or one time in four only the start of its body, and disconnects within 5 ms. */
static void abandoned_send(Load *load, Rng *rng)
{
    static const struct {
        const char *route, *body;
    } requests[] = {
        {COMPLETIONS_ROUTE, "{\"prompt\": \"a\", \"max_tokens\": 900, \"ignore_eos\": true, \"n\": 4}"},
        {COMPLETIONS_ROUTE, "{\"prompt\": \"a\", \"max_tokens\": 900, \"logprobs\": 20, \"stream\": true}"},
        {CHAT_ROUTE, "{\"messages\": [{\"role\": \"user\"}], \"chat_template_kwargs\": {\"spin\": true}}"},
    };
    Pool pool = {0};
    int64_t index = rng_integer(rng, 0, COUNT_OF(requests) - 1);
    int sent_bytes = rng_integer(rng, 0, 3) == 0 ? 20 : INT32_MAX;
    int socket = upload_begin(&pool, requests[index].route, requests[index].body, sent_bytes);
    usleep((useconds_t)rng_integer(rng, 0, 5000));
    close(socket);
    load->abandoned++;
    pool_free(&pool);
}

/* Returns NULL for the share of the mixed load that the kinds leave over. */
static const RequestKind *kind_draw(const Load *load, Rng *rng)
{
    int64_t draw = rng_integer(rng, 0, 999);
    for (int i = 0; i < load->count; i++) {
        draw -= load->kinds[i].per_mille;
        if (draw < 0)
            return &load->kinds[i];
    }
    return NULL;
}

static void *mixed_send(void *context)
{
    Load *load = context;
    for (int64_t index = load->next++; index < load->end; index = load->next++) {
        Rng rng = rng_create("mixed load", index);
        const RequestKind *kind = kind_draw(load, &rng);
        if (kind)
            kind_check(load, kind);
        else
            abandoned_send(load, &rng);
    }
    return NULL;
}

static void load_report(Load *load, const char *phase, double start)
{
    cr_log_info(
        "%s: %.1f s, peak %s; so far %lld served, %lld got 413, %lld got 429 and %lld disconnected; the slowest of "
        "%lld calls of /health took %.2f s",
        phase, clock_seconds() - start, number_format_size(server_memory("VmHWM")).text, (long long)load->served,
        (long long)load->too_large, (long long)load->deferred, (long long)load->abandoned,
        (long long)load->health_checks, load->slowest_health);
}

static void reservations_await_none(void)
{
    double start = clock_seconds();
    while (!strstr(server_request("GET", "/metrics", KEY, NULL).body, "\nminx_request_memory_reserved_bytes 0\n")) {
        cr_assert_lt(clock_seconds() - start, 100, "some request still holds memory");
        usleep(10000);
    }
}

Test(serve_budget, a_flood_and_a_mixed_load_stay_within_the_budget_and_change_no_response)
{
    const char *requests = getenv("MINX_TEST_REQUESTS");
    Load load;
    pthread_t watcher, clients[CLIENTS];
    load_create(&load);
    load.end = requests ? strtoll(requests, NULL, 10) : 1000;
    shell_ok("printf %%s '%s' >>llava/chat_template.jinja && minx-convert llava model --to container", SPIN_TEMPLATE);
    /* The sanitizer takes memory of its own, and keeps what is freed. */
#ifdef MINX_SANITIZED
    server_start(0, "model --api-key k --max-context 1024 --request-memory 64MiB");
#else
    server_start(0, "model --api-key k --max-context 1024 --memory-budget 100MiB");
    rlim_t cap = server_memory("VmData") + 2 * BUDGET;
    ASSERT(prlimit(server_pid(0), RLIMIT_DATA, &(struct rlimit){cap, cap}, NULL) == 0);
#endif
    double start = clock_seconds();
    load_record_idle(&load);
    load_report(&load, "one by one", start);
    ASSERT(pthread_create(&watcher, NULL, health_watch, &load) == 0);
    start = clock_seconds();
    flood_send(&load);
    load_report(&load, "all at once", start);
    start = clock_seconds();
    for (int i = 0; i < CLIENTS; i++)
        ASSERT(pthread_create(&clients[i], NULL, mixed_send, &load) == 0);
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(clients[i], NULL);
    load.is_over = true;
    pthread_join(watcher, NULL);
    load_report(&load, "mixed", start);

    cr_expect(!load.failure[0], "%s", load.failure);
    cr_expect(load.deferred > 0 && load.health_checks > 0);
    reservations_await_none();
#ifndef MINX_SANITIZED
    cr_expect_leq(server_memory("VmHWM"), BUDGET);
#endif
    server_stop();
}
