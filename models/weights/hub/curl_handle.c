/* Sets up libcurl's handles, and wraps its URL API for pools. */
#include "models/weights/hub/curl_handle.h"

#include "core/io/file.h"
#include "core/version.h"
#include "models/weights/hub/settings.h"

/* A libcurl that was built on another system looks for certificates where that system keeps them. */
static const char *certificates_find(void)
{
    static const char *const usual[] = {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                                        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};
    const char *path =
        hub_setting("SSL_CERT_FILE", hub_setting("CURL_CA_BUNDLE", hub_setting("REQUESTS_CA_BUNDLE", NULL)));
    for (int i = 0; !path && i < COUNT_OF(usual); i++)
        path = path_exists(usual[i]) ? usual[i] : NULL;
    return path;
}

CURL *curl_handle_open(void)
{
    CURL *curl = curl_easy_init();
    ASSERT(curl);
    const char *certificates = certificates_find();
    if (certificates)
        curl_easy_setopt(curl, path_is_folder(certificates) ? CURLOPT_CAPATH : CURLOPT_CAINFO, certificates);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "minx/" MINX_VERSION);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* otherwise a silent DNS server outlasts the timeout */
#endif
    return curl;
}

CURL *curl_handle_open_direct(const char *url, const struct curl_slist *headers, long timeout_seconds)
{
    CURL *curl = curl_handle_open();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    return curl;
}

const char *url_part(Pool *pool, CURLU *url, CURLUPart part)
{
    char *text = NULL;
    const char *copy = curl_url_get(url, part, &text, 0) == CURLUE_OK ? pool_format(pool, "%s", text) : "";
    curl_free(text);
    return copy;
}

const char *url_path_encode(Pool *pool, const char *path)
{
    CURLU *url = curl_url();
    ASSERT(url);
    CURLUcode status = curl_url_set(url, CURLUPART_PATH, path, CURLU_URLENCODE);
    ASSERT(status == CURLUE_OK);
    const char *encoded = url_part(pool, url, CURLUPART_PATH);
    curl_url_cleanup(url);
    return encoded;
}
