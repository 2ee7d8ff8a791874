#include "launch/serve/serve.h"

#include <event2/event.h>
#include <event2/thread.h>
#include <pthread.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/number.h"
#include "core/system/host.h"
#include "launch/serve/http/listener.h"
#include "launch/serve/proofs/job_manager.h"
#include "launch/serve/routes.h"
#include "launch/serve/server.h"
#include "launch/serve/signals.h"

/* For connections, requests and their answers. */
enum {
    USUAL_REQUEST_MEMORY = GIB,
    MIN_REQUEST_MEMORY = 32 * MIB,   /* which a budget sets aside */
    PROOF_REQUEST_MEMORY = 24 * MIB, /* and so much more with --poc */
    CONNECTIONS_SHARE = 4,
};

/* Of the open files, refused uploads have one such share, and as many stay free for weights and callbacks. */
enum { DESCRIPTORS_SHARE = 16 };

static int64_t request_memory_least(const ServeSettings *settings)
{
    return settings->request_memory ? settings->request_memory
                                    : MIN_REQUEST_MEMORY + (settings->proofs.enabled ? PROOF_REQUEST_MEMORY : 0);
}

/* Once the model is loaded. A budget on a GPU does not bound the host's memory. */
static int64_t request_memory_choose(const ServeSettings *settings, const Inference *inference)
{
    int64_t least = request_memory_least(settings);
    bool has_budget = inference->settings.memory_budget && !backend_is_gpu(inference->session->backend);
    int64_t affordable = has_budget ? least + inference->spare_memory / 4 * 3 : host_memory_available() / 4;
    return settings->request_memory ? least : min_i64(max_i64(affordable, least), USUAL_REQUEST_MEMORY);
}

static bool request_memory_check(int64_t asked, Error *error)
{
    return !asked || asked >= 4 * MIB || FAIL_INPUT(error, "--request-memory must be at least 4MiB");
}

/* A model that cannot chat still serves completions. */
static void template_open(const Session *session, Server *server)
{
    if (!prompt_has_chat_template(&server->inference))
        error_set(&server->chat_error, ERROR_INPUT, "%s has no chat template; use /v1/completions",
                  server->inference.name);
    else if (!prompt_chat_format(session->pool, &server->inference, &server->chat_format, &server->chat_error))
        log_notice(session->log, "chat requests will be refused: %s", server->chat_error.message);
}

static const char *const abort_causes[] = {
    [SHUTDOWN_REQUESTED] = "a second signal stopped the server",
    [SHUTDOWN_BY_LAUNCHER] = "the launcher is ending the job, as it does when a rank has failed",
    [SHUTDOWN_JOB_FAILED] = "the job is ending, since a rank has stalled or cannot be reached",
};

/* On the transport's thread, which ends the process next. */
static void server_take_leave(void)
{
    signals_raise(SHUTDOWN_JOB_FAILED);
    usleep((useconds_t)(HTTP_ABORT_GRACE_SECONDS * 1e6));
}

/* Nothing here waits for the engine, which is stuck if a rank has died. */
static void server_take_signal(evutil_socket_t descriptor, short what, void *context)
{
    Server *server = context;
    ShutdownReason meaning = signals_next();
    if (meaning == SHUTDOWN_REQUESTED && !server->draining) {
        log_notice(server->inference.session->log, "finishing %lld open requests; a second signal ends them",
                   (long long)server->open_requests);
    } else if (!server->abort_cause) {
        server->abort_cause = abort_causes[meaning];
        http_server_abort(server->http, server->abort_cause);
        signals_restore();
    }
    server->draining = true;
    if (server->job_manager)
        job_manager_stop(server->job_manager, ALL_SCHEMES);
    server_end_if_drained(server);
}

static void *server_loop(void *context)
{
    Server *server = context;
    struct event *signalled =
        event_new(server->loop, signals_descriptor(), EV_READ | EV_PERSIST, server_take_signal, server);
    ASSERT(signalled && event_add(signalled, NULL) == 0 && event_base_dispatch(server->loop) == 0);
    event_free(signalled);
    engine_shutdown(server->engine);
    return NULL;
}

static void server_announce(const Session *session, const Server *server, Listener listener)
{
    EngineConfig limits = engine_limits(server->engine);
    const Mesh *mesh = &server->inference.placement.mesh;
    if (!listener.is_loopback && !server->access.has_key)
        log_notice(session->log, "anyone who can reach this host may use the model; --api-key prevents that");
    log_notice(session->log, "serving %s at %s (tensor %d x pipeline %d, context %s, %s sequences, cache of %s tokens)",
               server->inference.name, listener.url, mesh->tensor.size, mesh->pipeline.size,
               number_format_count(limits.max_model_len).text, number_format_count(limits.max_num_seqs).text,
               number_format_count(limits.kv_cache_tokens).text);
    if (session->json)
        session_print_json(session, json_pack("{s:s,s:o,s:I}", "url", listener.url, "model",
                                              json_string_lossy(server->inference.name), "max_context",
                                              (json_int_t)limits.max_model_len));
    fflush(stdout);
}

static bool server_run(const Session *session, const ServeSettings *settings, Server *server, Listener listener,
                       Error *error)
{
    Pool pool = {0};
    pthread_t thread;
    server->max_model_len = engine_limits(server->engine).max_model_len;
    server->max_sequences = engine_limits(server->engine).max_num_seqs + settings->max_queue;
    server->start_time = time(NULL);
    server->access.is_loopback = listener.is_loopback;
    int64_t memory = request_memory_choose(settings, &server->inference);
    ASSERT(evthread_use_pthreads() == 0 && (server->loop = event_base_new()));
    int64_t descriptors = file_descriptors_left();
    int64_t lingering = descriptors / DESCRIPTORS_SHARE;
    int64_t connections = min_i64(memory / CONNECTIONS_SHARE / CONNECTION_BYTES, descriptors - 2 * lingering);
    server->quota = quota_create(memory - connections * CONNECTION_BYTES);
    server->workers = worker_pool_open(&pool);
    server->http = http_server_open(&pool, server->loop, listener.socket,
                                    (HttpServerConfig){.on_request = routes_dispatch,
                                                       .context = server,
                                                       .timeout = settings->client_timeout,
                                                       .max_connections = connections,
                                                       .max_lingering = lingering});
    if (server->proofs) {
        proof_service_describe(server->proofs, &server->inference);
        server->job_manager = job_manager_open(&pool, server);
    }
    server_announce(session, server, listener);
    ASSERT(pthread_create(&thread, NULL, server_loop, server) == 0);
    engine_run(server->engine);
    pthread_join(thread, NULL);
    pool_free(&pool);
    event_base_free(server->loop);
    pool_free(&server->metrics.pool);
    return !server->abort_cause || FAIL_RUN(error, "%s", server->abort_cause);
}

bool serve(const Session *session, const void *untyped, Error *error)
{
    const ServeSettings *settings = untyped;
    const World *world = session->world;
    bool leads = world->rank == 0;
    Server *server = POOL_NEW(session->pool, Server, 1);
    Inference *inference = &server->inference;
    InferenceSettings layout = settings->inference;
    Listener listener = {0};
    layout.pipeline_uses_all_ranks = true;
    if (settings->proofs.enabled && layout.numerics == NUMERICS_AUTO)
        layout.numerics = NUMERICS_EXACT;
    if (!request_memory_check(settings->request_memory, error) ||
        !world_all_ok(world, proof_service_open(session, settings->proofs, &server->proofs, error), error) ||
        !world_all_ok(world,
                      !leads || layout.dry_run ||
                          (access_open(session->pool, settings->access, settings->host, &server->access, error) &&
                           listener_open(session->pool, settings->host, settings->port, &listener, error)),
                      error) ||
        !inference_open(session, &layout, !layout.dry_run, inference, error) ||
        !world_all_ok(
            world, generation_config_read(inference, settings->generation_override, &server->generation_config, error),
            error))
        return false;
    inference->host_reserve = request_memory_least(settings);
    EngineConfig limits = settings->limits;
    if ((server->proofs && !proof_service_configure(server->proofs, inference, &limits, error)) ||
        !inference_start_engine(inference, limits, &server->engine, error))
        return false;
    if (layout.dry_run)
        return true;
    inference->name = settings->served_model_name ? settings->served_model_name : inference->name;
    template_open(session, server);
    signals_install(leads);
    if (leads && world->transport)
        transport_set_abort_hook(world->transport, server_take_leave);
    /* No rank dies of a signal once the server has said that it is up. */
    world_max(world, 0);
    if (!leads)
        engine_run(server->engine);
    return world_all_ok(world, !leads || server_run(session, settings, server, listener, error), error);
}
