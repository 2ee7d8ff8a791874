/* minx-serve keeps its memory budget, whatever it is sent. MINX_TEST_REQUESTS lengthens the mixed load. */
#include <math.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zlib.h>

#include "core/log.h"
#include "core/math/random.h"
#include "core/number.h"
#include "tests/launch/support/vision_models.h"

VISION_SUITE(serve_budget);

#define KEY "Authorization: Bearer k"
#define SAYING(content) "'messages': [{'role': 'user', 'content': " content "}]"
#define SEEDED "'seed': 1, 'ignore_eos': true, "

enum { BUDGET = 100 * MIB, CLIENTS = 8, UPLOADS = 40, SILENT = 300 };

/* It gets its usual status, or 429 if it may be refused. */
typedef struct {
    const char *route, *body;
    int status;
    bool is_refusable;
    int at_once;         /* in the flood */
    int weight;          /* in the mixed load */
    const char *choices; /* of an idle server's answer, to its end */
} Kind;

typedef struct {
    Kind kinds[32];
    int count;
    _Atomic int64_t next, end;
    _Atomic bool is_over;
    _Atomic int64_t served, too_large, deferred, abandoned, health_checks;
    double slowest_health;
    pthread_mutex_t mutex;
    char fault[512]; /* the first */
} Load;

static void fault_note(Load *load, const char *route, int status, const char *body)
{
    pthread_mutex_lock(&load->mutex);
    if (!load->fault[0])
        snprintf(load->fault, sizeof load->fault, "%s got %d: %.400s", route, status, body);
    pthread_mutex_unlock(&load->mutex);
}

static char *chunk_put(char *at, const char *type, const void *content, uint32_t size)
{
    uint32_t words[] = {htobe32(size), 0};
    char *end = mempcpy(mempcpy(mempcpy(at, words, 4), type, 4), content, size);
    words[1] = htobe32((uint32_t)crc32(0, (Bytef *)at + 4, size + 4));
    return mempcpy(end, &words[1], 4);
}

/* Black, with a bit for each pixel. */
static const char *png_create(uint32_t side)
{
    uLong raw = (uLong)side * (1 + side / 8), size = compressBound(raw);
    Bytef *packed = POOL_NEW(test_pool(), Bytef, size);
    ASSERT(compress(packed, &size, POOL_NEW(test_pool(), Bytef, raw), raw) == Z_OK);
    const uint32_t header[] = {htobe32(side), htobe32(side), htobe32(1 << 24), 0};
    char *bytes = POOL_NEW(test_pool(), char, size + 64);
    char *end = chunk_put(stpcpy(bytes, "\x89PNG\r\n\x1a\n"), "IHDR", header, 13);
    end = chunk_put(chunk_put(end, "IDAT", packed, (uint32_t)size), "IEND", "", 0);
    bytes_put("black.png", bytes, end - bytes);
    return "black.png";
}

/* Its pixels would fit, but not with the coefficients that libjpeg keeps of a progressive image. */
static const char *jpeg_create(void)
{
    Text bytes = text_get(SOURCE_FOLDER "/tests/fixtures/images/kinds/progressive-ycck.jpg");
    char *frame = memmem(bytes.bytes, bytes.size, "\xff\xc2", 2);
    const uint16_t sides[] = {htobe16(3000), htobe16(3000)};
    memcpy(frame + 5, sides, sizeof sides);
    bytes_put("wide.jpg", bytes.bytes, bytes.size);
    return "wide.jpg";
}

static const char *image_question(const char *path)
{
    return quoted("{" SEEDED "'max_tokens': 2, 'logprobs': true, " SAYING(
                      "[{'type': 'image_url', 'image_url': {'url': 'data:image/png;base64,%s'}}]") "}",
                  shell_ok("base64 -w 0 %s", path).out);
}

static const char *choices_of(ClientResponse response)
{
    const char *choices = strstr(response.body, "\"choices\"");
    char *usage = choices ? strstr(choices, "\"usage\"") : NULL;
    if (usage)
        *usage = '\0';
    return choices ? choices : response.body;
}

static ClientResponse kind_ask(Pool *pool, const Kind *kind)
{
    return client_request(pool, test_server.port, "POST", kind->route, KEY "\nExpect:", kind->body);
}

static void load_create(Load *load)
{
    const char *text = repeated("a b ", 4000000);
    const char *stops = repeated(quoted("'%s',", repeated("a", 1024)), 63);
    const char *many = "{" SEEDED SAYING("'a'") ", 'n': 128, 'logprobs': true, 'top_logprobs': 20, 'max_tokens': %d}";
    const Kind kinds[] = {
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{" SEEDED "'prompt': 'A sum of many small parts', 'logprobs': 2}"),
         .status = 200,
         .is_refusable = false,
         .at_once = 4,
         .weight = 300},
        {.route = CHAT_ROUTE,
         .body = quoted("{" SEEDED SAYING("'Hi'") ", 'max_tokens': 5, 'n': 2}"),
         .status = 200,
         .is_refusable = false,
         .at_once = 4,
         .weight = 200},
        {.route = CHAT_ROUTE,
         .body = image_question("pictures/red/1.png"),
         .status = 200,
         .is_refusable = true,
         .at_once = 2,
         .weight = 100},
        {.route = "/tokenize",
         .body = quoted("{'prompt': 'rain', 'return_token_strs': true}"),
         .status = 200,
         .is_refusable = false,
         .at_once = 2,
         .weight = 200},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{'prompt': 'a', 'n': 0}"),
         .status = 400,
         .is_refusable = false,
         .at_once = 1,
         .weight = 100},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{" SEEDED "'prompt': 'a', 'stop': [%s'aaaa']}", stops),
         .status = 200,
         .is_refusable = true,
         .at_once = 2,
         .weight = 5},
        /* These fit, but not many of them at once. */
        {.route = CHAT_ROUTE, .body = quoted(many, 8), .status = 200, .is_refusable = true, .at_once = 2, .weight = 1},
        {.route = "/tokenize",
         .body = quoted("{'prompt': '%.1000000s'}", text),
         .status = 200,
         .is_refusable = true,
         .at_once = 4,
         .weight = 1},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{'prompt': [%s1]}", repeated("1,", 300000)),
         .status = 400,
         .is_refusable = true,
         .at_once = 4,
         .weight = 1},
        {.route = CHAT_ROUTE,
         .body = image_question(png_create(2400)),
         .status = 200,
         .is_refusable = true,
         .at_once = 4,
         .weight = 1},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{" SEEDED "'prompt': 'a'%s}", repeated(" ", 16 * MIB - 64)),
         .status = 200,
         .is_refusable = true,
         .at_once = UPLOADS,
         .weight = 1},
        /* These never do. */
        {.route = CHAT_ROUTE,
         .body = quoted(many, 500),
         .status = 413,
         .is_refusable = true,
         .at_once = 2,
         .weight = 2},
        {.route = "/tokenize",
         .body = quoted("{'prompt': '%s'}", text),
         .status = 413,
         .is_refusable = true,
         .at_once = 1,
         .weight = 1},
        {.route = "/tokenize",
         .body = quoted("{'prompt': '%s', 'return_token_strs': true}", text),
         .status = 413,
         .is_refusable = true,
         .at_once = 1,
         .weight = 1},
        {.route = CHAT_ROUTE,
         .body = image_question(png_create(12000)),
         .status = 413,
         .is_refusable = true,
         .at_once = 2,
         .weight = 2},
        {.route = CHAT_ROUTE,
         .body = image_question(jpeg_create()),
         .status = 413,
         .is_refusable = true,
         .at_once = 2,
         .weight = 2},
        {.route = COMPLETIONS_ROUTE,
         .body = quoted("{'prompt': [%s{}]}", repeated("{},", 300000)),
         .status = 413,
         .is_refusable = true,
         .at_once = 2,
         .weight = 1},
        {.route = CHAT_ROUTE,
         .body = quoted("{" SAYING("[%s'']") "}", repeated("'',", 200000)),
         .status = 413,
         .is_refusable = true,
         .at_once = 2,
         .weight = 1},
    };
    *load = (Load){.count = COUNT_OF(kinds), .mutex = PTHREAD_MUTEX_INITIALIZER};
    memcpy(load->kinds, kinds, sizeof kinds);
}

static void load_learn(Load *load)
{
    for (Kind *kind = load->kinds; kind < load->kinds + load->count; kind++) {
        ClientResponse response = kind_ask(test_pool(), kind);
        cr_assert_eq(response.status, kind->status, "%.100s got %d: %.300s", kind->body, response.status,
                     response.body);
        kind->choices = choices_of(response);
    }
}

static void kind_check(Load *load, const Kind *kind)
{
    Pool pool = {0};
    ClientResponse response = kind_ask(&pool, kind);
    bool is_usual =
        response.status == kind->status && (response.status != 200 || strcmp(choices_of(response), kind->choices) == 0);
    if (!is_usual && !(response.status == 429 && kind->is_refusable))
        fault_note(load, pool_format(&pool, "%.80s", kind->body), response.status, response.body);
    load->served += response.status == 200;
    load->too_large += response.status == 413;
    load->deferred += response.status == 429;
    pool_free(&pool);
}

static void *health_watch(void *context)
{
    Load *load = context;
    for (; !load->is_over; usleep(20000)) {
        Pool pool = {0};
        double start = clock_seconds();
        ClientResponse response = client_request(&pool, test_server.port, "GET", "/health", NULL, NULL);
        if (response.status != 200)
            fault_note(load, "/health", response.status, response.body);
        load->slowest_health = fmax(load->slowest_health, clock_seconds() - start);
        load->health_checks++;
        pool_free(&pool);
    }
    return NULL;
}

/* With the key, and only so many bytes of the body. */
static int upload_begin(Pool *pool, const char *route, const char *body, int sent)
{
    return client_send_raw(test_server.port, pool_format(pool,
                                                         "POST %s HTTP/1.1\r\nHost: localhost\r\n" KEY
                                                         "\r\nContent-Length: %zu\r\n\r\n%.*s",
                                                         route, strlen(body), sent, body));
}

typedef struct {
    Load *load;
    const Kind *kind;
    pthread_t thread;
} Sender;

static void *sender_run(void *context)
{
    const Sender *sender = context;
    kind_check(sender->load, sender->kind);
    return NULL;
}

/* It sends all but the last byte, as a client does that reads only afterwards. */
static void *keyless_run(void *context)
{
    static const char piece[64 * KIB] = "";
    const Sender *sender = context;
    Pool pool = {0};
    int socket = client_send_raw(test_server.port,
                                 "POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16777216\r\n\r\n");
    for (int i = 0; i < 256; i++)
        send(socket, piece, sizeof piece - !i, MSG_NOSIGNAL);
    ClientResponse response = client_read_response(&pool, socket);
    if (response.status != 401)
        fault_note(sender->load, "an upload without the key", response.status, response.body);
    pool_free(&pool);
    return NULL;
}

static void flood_send(Load *load)
{
    Sender senders[200];
    int count = 0, silent[SILENT], spinning[4];
    for (int i = 0; i < COUNT_OF(spinning); i++)
        spinning[i] = upload_begin(test_pool(), CHAT_ROUTE, quoted(SPIN_REQUEST), INT32_MAX);
    for (int i = 0; i < SILENT; i++)
        silent[i] =
            client_send_raw(test_server.port, quoted("GET /health HTTP/1.1\r\nHost: localhost\r\nCookie: %60000d", i));
    for (int i = 0; i < UPLOADS; i++)
        senders[count++] = (Sender){load};
    for (const Kind *kind = load->kinds; kind < load->kinds + load->count; kind++)
        for (int i = 0; i < kind->at_once; i++)
            senders[count++] = (Sender){load, kind};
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

static void abandoned_send(Load *load, uint64_t bits)
{
    static const char *const bodies[][2] = {
        {COMPLETIONS_ROUTE, "{\"prompt\": \"a\", \"max_tokens\": 900, \"ignore_eos\": true, \"n\": 4}"},
        {COMPLETIONS_ROUTE, "{\"prompt\": \"a\", \"max_tokens\": 900, \"logprobs\": 20, \"stream\": true}"},
        {CHAT_ROUTE, "{\"messages\": [{\"role\": \"user\"}], \"chat_template_kwargs\": {\"spin\": true}}"},
    };
    Pool pool = {0};
    const char *const *body = bodies[bits % COUNT_OF(bodies)];
    int socket = upload_begin(&pool, body[0], body[1], bits >> 8 & 3 ? INT32_MAX : 20);
    usleep((bits >> 16) % 5000);
    close(socket);
    load->abandoned++;
    pool_free(&pool);
}

/* Draws beyond the kinds' weights hang up. */
static void *mixed_send(void *context)
{
    Load *load = context;
    for (int64_t index; (index = load->next++) < load->end;) {
        uint64_t bits = random_bits(7, (uint64_t)index);
        int draw = (int)(bits % 1000);
        const Kind *kind = load->kinds;
        while (kind < load->kinds + load->count && (draw -= kind->weight) >= 0)
            kind++;
        if (draw < 0)
            kind_check(load, kind);
        else
            abandoned_send(load, bits >> 16);
    }
    return NULL;
}

static void load_report(Load *load, const char *phase, double start)
{
    cr_log_info("%s: %.1f s, peak %s; so far %lld served, %lld got 413, %lld got 429 and %lld hung up; the slowest of "
                "%lld calls of /health took %.2f s",
                phase, clock_seconds() - start, number_format_size(server_memory("VmHWM")).text,
                (long long)load->served, (long long)load->too_large, (long long)load->deferred,
                (long long)load->abandoned, (long long)load->health_checks, load->slowest_health);
}

static void reservations_await_none(void)
{
    double start = clock_seconds();
    while (!strstr(client_request(test_pool(), test_server.port, "GET", "/metrics", KEY, NULL).body,
                   "\nminx_request_memory_reserved_bytes 0\n")) {
        cr_assert_lt(clock_seconds() - start, 100, "some request still holds memory");
        usleep(10000);
    }
}

Test(serve_budget, a_flood_and_a_mixed_load_stay_within_the_budget_and_change_no_answer)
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
    load_learn(&load);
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

    cr_expect(!load.fault[0], "%s", load.fault);
    cr_expect(load.deferred > 0 && load.health_checks > 0);
    reservations_await_none();
#ifndef MINX_SANITIZED
    cr_expect_leq(server_memory("VmHWM"), BUDGET);
#endif
    server_stop();
}
