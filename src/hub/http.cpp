#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <exception>

#include "base/error.h"
#include "base/strings.h"
#include "bitpress/run.h"

namespace bitpress {
namespace {

constexpr int kMostRedirects = 10;
constexpr int kLongestConnect = 30;  // seconds

// What libcurl's callbacks share. No exception may cross libcurl, so one is parked here.
struct Transfer {
  const HttpRequest& request;
  CURL* curl;
  const std::function<void()>& on_wait;
  std::chrono::steady_clock::time_point waited_since = std::chrono::steady_clock::now();
  HttpResponse response;
  std::exception_ptr thrown;
};

size_t on_header(char* data, size_t, size_t bytes, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  const std::string_view line(data, bytes);
  if (line.starts_with("HTTP/")) {  // a proxy's or an interim response may have come before
    transfer.response.headers.clear();
    curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    transfer.response.headers[lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }
  return bytes;
}

size_t on_data(char* data, size_t, size_t bytes, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  if (!transfer.response.ok() || !transfer.request.on_body) return bytes;
  try {
    transfer.request.on_body(transfer.response, {data, bytes});
    return bytes;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 0;
  }
}

int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  auto& transfer = *static_cast<Transfer*>(context);
  const auto now = std::chrono::steady_clock::now();
  if (now - transfer.waited_since < std::chrono::milliseconds(500)) return 0;
  transfer.waited_since = now;
  try {
    transfer.on_wait();
    return 0;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 1;
  }
}

bool is_retryable(CURLcode code, long status) {
  switch (code) {
    case CURLE_OK:
      return status == 408 || status == 429 || status / 100 == 5;
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return false;
    default:
      return true;
  }
}

// A RateLimit header lists quotas, each with the requests that remain and the seconds until it is
// renewed: `"api";r=0;t=55, "resolvers";r=12;t=200`. Gives the wait for those that are used up.
int64_t rate_limit_wait(std::string_view header) {
  int64_t wait = 0;
  for (const std::string_view quota : split(header, ',')) {
    std::map<std::string_view, uint32_t> parameters;
    for (const std::string_view parameter : split(quota, ';')) {
      const std::vector<std::string_view> sides = split(parameter, '=');
      const std::string_view digits = trim(sides.back());
      std::from_chars(digits.data(), digits.data() + digits.size(), parameters[trim(sides[0])]);
    }
    if (parameters.contains("t") && parameters["r"] == 0)
      wait = std::max(wait, int64_t{parameters["t"]} + 1);  // the server has rounded it
  }
  return wait;
}

std::string url_part(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) return "";
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return lower(text);
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpResponse::describe() const {
  return error.empty() ? fmt::format("HTTP {}", status) : error;
}

int64_t HttpResponse::retry_after() const {
  const std::string value = header("retry-after");
  const int64_t asked = is_number(value)
                            ? std::strtoll(value.c_str(), nullptr, 10)
                            : curl_getdate(value.c_str(), nullptr) - std::time(nullptr);
  // RateLimit comes with every response, whatever went wrong.
  return std::max(asked, status == 429 ? rate_limit_wait(header("ratelimit")) : 0);
}

HttpClient::HttpClient(const std::string& home_url, std::string token, std::string ca_bundle,
                       std::function<void()> on_wait)
    : origin_(origin_of(home_url)),
      token_(std::move(token)),
      ca_bundle_(std::move(ca_bundle)),
      on_wait_(std::move(on_wait)) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) fail("cannot start libcurl: {}", curl_easy_strerror(started));
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  std::string url = request.url;
  bool elsewhere = false;
  for (int hop = 0; hop <= kMostRedirects; ++hop) {
    const std::string origin = origin_of(url);
    if (origin.empty()) return {.error = "led to an address that is neither http nor https"};
    elsewhere = elsewhere || origin != origin_;
    const std::string asked = url;
    HttpResponse response = exchange(request, !elsewhere, url);
    response.url = asked;
    response.elsewhere = elsewhere;
    if (url.empty() || (request.follow && !request.follow(response))) return response;
  }
  return {.error = "too many redirects"};
}

HttpClient::Handle HttpClient::take_handle() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) idle_.emplace_back(curl_easy_init(), curl_easy_cleanup);
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  if (!handle) fail("cannot start libcurl: out of memory");
  return handle;
}

// One request and its response. Leaves the target of a redirect in `url`, or else "".
HttpResponse HttpClient::exchange(const HttpRequest& request, bool authorize, std::string& url) {
  Handle handle = take_handle();
  CURL* curl = handle.get();
  Transfer transfer{request, curl, on_wait_};

  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (authorize && !token_.empty()) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + token_).c_str());
  }
  if (request.offset > 0 || request.end > 0) {
    const std::string last = request.end > 0 ? std::to_string(request.end - 1) : "";
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-{}", request.offset, last).c_str());
  }
  if (!ca_bundle_.empty()) {
    curl_easy_setopt(curl, fs::is_directory(ca_bundle_) ? CURLOPT_CAPATH : CURLOPT_CAINFO,
                     ca_bundle_.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.head ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, fmt::format("bitpress/{}", version()).c_str());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{std::min(request.timeout, kLongestConnect)});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{request.timeout});
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);

  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  const CURLcode code = curl_easy_perform(curl);
  if (code != CURLE_OK) transfer.response.error = curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    transfer.response.error +=
        fmt::format(", by the certificates in {}; CURL_CA_BUNDLE or SSL_CERT_FILE names others",
                    ca_bundle_.empty() ? "libcurl's default place" : ca_bundle_);
  }
  transfer.response.retryable = is_retryable(code, transfer.response.status);
  char* target = nullptr;
  if (code == CURLE_OK) curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &target);
  url = target ? target : "";

  curl_easy_reset(curl);  // forgets the options and keeps the connections
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(handle));
  return std::move(transfer.response);
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const std::string scheme = url_part(parsed.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}:{}", scheme, url_part(parsed.get(), CURLUPART_HOST),
                     url_part(parsed.get(), CURLUPART_PORT));
}

std::string percent_encode(std::string_view text, std::string_view keep) {
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain =
        (byte < 128 && std::isalnum(byte)) || contains("-._~", {&c, 1}) || contains(keep, {&c, 1});
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

}  // namespace bitpress
