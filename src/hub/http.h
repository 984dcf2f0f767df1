#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace bitpress {

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string error;       // why the transfer broke; empty when it ran to its end
  bool retryable = false;  // the same request may fare better later
  std::string url;         // after the redirects
  bool elsewhere = false;  // a redirect led away from the client's own origin

  bool ok() const { return error.empty() && status / 100 == 2; }
  std::string header(const std::string& name) const;  // "" when absent
  // The error, or else the status, for a message.
  std::string describe() const;
  // The wait that Retry-After or a 429's RateLimit asks for, in seconds; 0 when there is none.
  int64_t retry_after() const;
};

struct HttpRequest {
  std::string url;
  bool head = false;
  uint64_t offset = 0;  // asks for the bytes from here on; the status tells if the server agreed
  uint64_t end = 0;     // if not 0, only up to here
  int timeout = 10;     // seconds without a byte before giving up
  // Receives the body of a 2xx response piece by piece. What it throws leaves send().
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  // Sees each redirect, and returns false to make it the result. Unset: follow them all.
  std::function<bool(const HttpResponse&)> follow;
};

// A blocking client that keeps its connections open, and that any number of threads may share.
class HttpClient {
 public:
  // `token` goes only to the scheme, host and port of `home_url`, and not even there once a
  // redirect has led elsewhere. An empty `ca_bundle` stands for the system's certificates.
  // `on_wait` is called now and then during a slow exchange, and what it throws leaves send().
  HttpClient(const std::string& home_url, std::string token, std::string ca_bundle,
             std::function<void()> on_wait);

  // One try. A failure of the network is a result, not an exception.
  HttpResponse send(const HttpRequest& request);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle take_handle();
  HttpResponse exchange(const HttpRequest& request, bool authorize, std::string& url);

  std::string origin_;
  std::string token_;
  std::string ca_bundle_;
  std::function<void()> on_wait_;
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

// "scheme://host:port", or "" when `url` is no http or https URL.
std::string origin_of(const std::string& url);

// Percent-encodes all but the unreserved characters and those in `keep`.
std::string percent_encode(std::string_view text, std::string_view keep = "");

}  // namespace bitpress
