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
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* or a silent name server outlasts the time-out */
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
