/* Asks each shared library for its version at run time. */
#include "models/lock/libraries.h"

#define PCRE2_CODE_UNIT_WIDTH 8

#include <curl/curl.h>
#include <event2/event.h>
#include <hdf5.h>
#include <microhttpd.h>
#include <mpi.h>
#include <openssl/crypto.h>
#include <pcre2.h>
#include <png.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>
#include <yaml.h>
#include <zip.h>
#include <zlib.h>
#include <zstd.h>

#include "core/config/json.h"
#include "core/version.h"

static const char *text_before(Pool *pool, const char *text, const char *stops)
{
    return pool_strndup(pool, text, strcspn(text, stops));
}

/* MPI answers this call even before MPI_Init. */
static const char *mpi_version(Pool *pool)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    MPI_Get_library_version(text, &(int){0});
    return text_before(pool, text, ",\n");
}

static const char *hdf5_version(Pool *pool)
{
    unsigned parts[3] = {0};
    H5get_libversion(&parts[0], &parts[1], &parts[2]);
    return pool_format(pool, "%u.%u.%u", parts[0], parts[1], parts[2]);
}

static const char *pcre2_version(Pool *pool)
{
    char *text = POOL_NEW(pool, char, pcre2_config(PCRE2_CONFIG_VERSION, NULL));
    pcre2_config(PCRE2_CONFIG_VERSION, text);
    return text_before(pool, text, " ");
}

static const char *libc_version(Pool *pool)
{
    char text[64] = "unknown";
    confstr(_CS_GNU_LIBC_VERSION, text, sizeof text);
    return pool_format(pool, "%s", text);
}

json_t *host_library_versions(void)
{
    Pool pool = {0};
    const char *const versions[][2] = {
        {"hdf5", hdf5_version(&pool)},
        {"jansson", jansson_version_str()},
        {"libc", libc_version(&pool)},
        {"libcurl", text_before(&pool, strchr(curl_version(), '/') + 1, " ")},
        {"libevent", event_get_version()},
        {"libjpeg-turbo", MINX_JPEG_VERSION},
        {"libmicrohttpd", MHD_get_version()},
        {"libpng", png_get_libpng_ver(NULL)},
        {"libyaml", yaml_get_version_string()},
        {"libzip", zip_libzip_version()},
        {"mpi", mpi_version(&pool)},
        {"openssl", OpenSSL_version(OPENSSL_VERSION_STRING)},
        {"pcre2", pcre2_version(&pool)},
        {"sentencepiece", MINX_SENTENCEPIECE_VERSION},
        {"utf8proc", utf8proc_version()},
        {"zlib", zlibVersion()},
        {"zstd", ZSTD_versionString()},
    };
    json_t *libraries = json_object();
    for (int i = 0; i < COUNT_OF(versions); i++)
        json_object_set_new(libraries, versions[i][0], json_string_lossy(versions[i][1]));
    pool_free(&pool);
    return libraries;
}

json_t *gpu_library_versions(const Backend *backend)
{
    Pool pool = {0};
    json_t *libraries = json_object();
    /* The backend's list has the form "name version, name version". */
    char *rest = backend_is_gpu(backend) ? pool_format(&pool, "%s", backend->libraries) : NULL;
    while (rest) {
        char *entry = strsep(&rest, ",");
        char *version = strrchr(entry, ' ');
        if (version) {
            *version++ = '\0';
            json_object_set_new(libraries, entry + strspn(entry, " "), json_string_lossy(version));
        }
    }
    pool_free(&pool);
    return libraries;
}
