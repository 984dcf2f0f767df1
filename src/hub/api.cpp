#include "hub/api.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "base/run.h"
#include "base/strings.h"
#include "hub/hub.h"

namespace bitpress {
namespace {

constexpr int kListingTries = 4;
constexpr int kFileTries = 7;
constexpr double kFirstWait = 0.25;   // seconds; doubles with each failure
constexpr double kLongestWait = 301;  // just over the window of the hub's rate limit
constexpr size_t kLargestListing = 64 << 20;
constexpr uint64_t kLargestDownload = 50'000'000'000;  // larger files need the Xet protocol

bool is_refusal(const HttpResponse& response) {
  return response.status == 401 || response.status == 403 || response.status == 404;
}

std::string bare_etag(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.starts_with('"')) etag.remove_prefix(1);
  if (etag.ends_with('"')) etag.remove_suffix(1);
  return std::string(etag);
}

std::optional<uint64_t> parse_size(const std::string& text) {
  uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  return error == std::errc() && *end == '\0' ? std::optional(size) : std::nullopt;
}

}  // namespace

HubApi::HubApi(const HubSettings& settings, HubId id, const RunOptions& run)
    : settings_(settings),
      run_(run),
      id_(std::move(id)),
      http_(settings.endpoint, settings.token, settings.ca_bundle, [this] { report_wait(); }) {}

void HubApi::report_wait() const {
  if (run_.on_progress) run_.on_progress({"waiting for the hub"});
}

HubListing HubApi::list(bool patient) {
  std::string body;
  const HttpResponse response = request_listing(id_.revision, patient ? kListingTries : 1, body);
  if (!response.ok()) fail_listing(response);

  const Json info = parse_json(body, id_.text() + ": the listing from " + settings_.endpoint);
  const Json& gated = member(info, "gated");
  HubListing listing{.commit = string_member(info, "sha").value_or(""),
                     .gated = !gated.is_null() && gated != false};
  if (!is_commit(listing.commit) || (is_commit(id_.revision) && listing.commit != id_.revision)) {
    fail_unsafe("commit", listing.commit);
  }
  for (const Json& sibling : member(info, "siblings")) {
    std::string name = string_member(sibling, "rfilename").value_or("");
    if (!is_safe_path(name)) fail_unsafe("file name", name);
    listing.names.push_back(std::move(name));
  }
  return listing;
}

HttpResponse HubApi::request_listing(const std::string& revision, int tries, std::string& body) {
  const HttpRequest request{.url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint,
                                               id_.repo, percent_encode(revision)),
                            .timeout = settings_.metadata_timeout,
                            .on_body = [&](const HttpResponse&, std::string_view piece) {
                              body += piece;
                              if (body.size() > kLargestListing)
                                fail("{}: its listing does not end", id_.text());
                            }};
  for (int failures = 1;; ++failures) {
    body.clear();
    HttpResponse response = http_.send(request);
    if (!back_off(response, failures, tries)) return response;
  }
}

HubFile HubApi::describe(const HubListing& listing, const std::string& name) {
  // The hub describes a large file in its redirect. The store behind it has etags of its own.
  std::string etag;
  std::string size;
  const auto take_linked = [&](const HttpResponse& response) {
    if (etag.empty()) etag = response.header("x-linked-etag");
    if (size.empty()) size = response.header("x-linked-size");
    return etag.empty() || size.empty();
  };
  const HttpRequest request{.url = file_url(listing, name),
                            .head = true,
                            .timeout = settings_.metadata_timeout,
                            .follow = take_linked};
  HttpResponse response = http_.send(request);
  for (int failures = 1; back_off(response, failures, kFileTries); ++failures) {
    response = http_.send(request);
  }
  if (!response.error.empty() || response.status >= 400) fail_request(listing, name, response);

  take_linked(response);
  HubFile file{name, bare_etag(etag.empty() ? response.header("etag") : etag),
               parse_size(size.empty() ? response.header("content-length") : size)};
  if (!is_safe_etag(file.etag)) fail_unsafe("etag for " + name, file.etag);
  const std::string commit = response.header("x-repo-commit");
  if (!commit.empty() && commit != listing.commit) fail_unsafe("commit for " + name, commit);
  return file;
}

void HubApi::download(const HubListing& listing, const HubFile& file, const File& target,
                      const OnBytes& on_bytes) {
  uint64_t furthest = target.size();
  for (int failures = 1; target.size() != file.size; ++failures) {
    const HttpResponse response = request_rest(listing, file, target, on_bytes);
    if (response.ok()) return;
    if (target.size() > furthest) {  // only tries that get nowhere count
      furthest = target.size();
      failures = 1;
    }
    if (!back_off(response, failures, kFileTries)) fail_request(listing, file.name, response);
  }
}

void HubApi::check_downloadable(const HubFile& file) const {
  if (file.size.value_or(0) <= kLargestDownload) return;
  fail(
      "{}: {} is {}, and the hub serves no file over 50 GB by plain download; fetch the model with "
      "`hf download {} --revision {}`, which fills the same cache, and run this again",
      id_.text(), file.name, format_bytes(*file.size), id_.repo, id_.revision);
}

HttpResponse HubApi::request_rest(const HubListing& listing, const HubFile& file,
                                  const File& target, const OnBytes& on_bytes) {
  uint64_t position = target.size();
  bool started = false;
  const auto store = [&](const HttpResponse& response, std::string_view piece) {
    pause(0);
    if (!std::exchange(started, true)) {
      const std::string range = response.header("content-range");
      if (response.status != 206) {  // the server starts over
        target.truncate(position = 0);
      } else if (!range.starts_with(fmt::format("bytes {}-", position))) {
        fail_unsafe("range for " + file.name, range);
      }
    }
    if (file.size && position + piece.size() > *file.size) {
      target.truncate(0);
      fail("{}: {} is longer than the {} bytes announced; try again, or check HF_ENDPOINT",
           id_.text(), file.name, *file.size);
    }
    target.write(position, piece.data(), piece.size());
    on_bytes(position += piece.size());
  };
  HttpResponse response = http_.send({.url = file_url(listing, file.name),
                                      .offset = position,
                                      .timeout = settings_.download_timeout,
                                      .on_body = store});
  if (response.ok() && file.size && position < *file.size) {
    response.error = fmt::format("it ends at byte {} of {}", position, *file.size);
    response.retryable = true;
  }
  if (response.status == 416) target.truncate(0);
  // A store answers 403 once its signed address expires, and the next try gets a fresh one.
  response.retryable |= response.status == 416 || (response.status == 403 && response.elsewhere);
  return response;
}

void HubApi::read(const HubListing& listing, const HubFile& file, uint64_t offset,
                  std::span<char> data) {
  for (int failures = 1; !data.empty(); ++failures) {
    // The hub limits requests, and the store behind it does not.
    std::unique_lock lock(mutex_);
    const std::string store = stores_[file.name];
    lock.unlock();
    const uint64_t end = offset + data.size();
    const std::string range = fmt::format("bytes {}-{}/{}", offset, end - 1, *file.size);
    const auto take = [&](const HttpResponse& response, std::string_view piece) {
      if (response.status != 206 && data.size() != file.size)
        throw CannotStream(fmt::format("{}: {} does not serve parts of files; leave out --stream",
                                       id_.text(), settings_.endpoint));
      if (piece.size() > data.size() ||
          (response.status == 206 && response.header("content-range") != range))
        fail_unsafe("range for " + file.name, response.header("content-range"));
      std::ranges::copy(piece, data.begin());
      data = data.subspan(piece.size());
      offset += piece.size();
      failures = 1;  // only tries that get nowhere count
    };
    HttpResponse response = http_.send({.url = store.empty() ? file_url(listing, file.name) : store,
                                        .offset = offset,
                                        .end = end,
                                        .timeout = settings_.download_timeout,
                                        .on_body = take});
    lock.lock();
    stores_[file.name] = response.ok() ? response.url : "";
    lock.unlock();
    if (data.empty()) return;
    if (response.status == 400) check_downloadable(file);  // a store may refuse even its parts
    if (response.ok()) response.error = fmt::format("it ends at byte {} of {}", offset, end);
    response.retryable |= response.status / 100 == 2 || !store.empty() ||
                          (response.status == 403 && response.elsewhere);
    if (!back_off(response, failures, kFileTries)) fail_request(listing, file.name, response);
  }
}

std::string HubApi::file_url(const HubListing& listing, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_.repo, listing.commit,
                     percent_encode(name, "/"));
}

bool HubApi::back_off(const HttpResponse& response, int failures, int tries) const {
  if (!response.retryable || failures >= tries) return false;
  const double asked = std::min<double>(response.retry_after(), kLongestWait);
  const double seconds = std::max(asked, std::ldexp(kFirstWait, failures - 1));
  if (seconds >= 2) {
    warn(run_,
         fmt::format("{}: {}; trying again in {} s", id_.text(), response.describe(), seconds));
  }
  pause(seconds);
  return true;
}

void HubApi::pause(double seconds) const {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  while (!cancelled_ && Clock::now() < end) {
    report_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  }
  if (cancelled_) fail("{}: the download was cancelled", id_.text());
}

void HubApi::check_account(const HttpResponse& response) const {
  if (response.status == 429) {
    const int64_t wait = response.retry_after();
    fail("{}: the rate limit of {} is used up (HTTP 429); run the same command again {}{}",
         id_.text(), settings_.endpoint,
         wait > 0 ? fmt::format("in {} s", wait) : "in a few minutes",
         settings_.token.empty() ? ", or set HF_TOKEN, which raises the limit" : "");
  }
  // A missing model gets a 401 too, often with the same X-Error-Code. Only the message differs.
  const std::string reason = lower(response.header("x-error-message"));
  if (response.status == 401 && !response.elsewhere && !settings_.token.empty() &&
      (contains(reason, "invalid credentials") ||
       (contains(reason, "token") && contains(reason, "expired")))) {
    throw TokenRefused(
        fmt::format("{0}: the token in {1} is invalid or has expired; make a new one at "
                    "{2}/settings/tokens, or "
                    "for a public model set HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
                    id_.text(), settings_.token_source, settings_.endpoint));
  }
}

void HubApi::fail_listing(const HttpResponse& response) {
  check_account(response);
  if (!is_refusal(response)) {
    fail(
        "{}: no such local file or folder, and cannot reach {} ({}); check the path, the network "
        "and HF_ENDPOINT",
        id_.text(), settings_.endpoint, response.describe());
  }
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo") fail_gated();
  // Mirrors send no code, but the main branch shows whether the repository is there.
  std::string ignored;
  if (code == "RevisionNotFound" ||
      (code.empty() && id_.revision != "main" && request_listing("main", 1, ignored).ok())) {
    fail("{}: the model has no revision \"{}\" on {}; name a branch, a tag or a commit after the @",
         id_.text(), id_.revision, settings_.endpoint);
  }
  fail(
      "{}: no such local file or folder, and no such model on {} ({}); check the spelling, or if "
      "the model is private, {}",
      id_.text(), settings_.endpoint, response.describe(), token_advice());
}

void HubApi::fail_request(const HubListing& listing, const std::string& name,
                          const HttpResponse& response) const {
  check_account(response);
  if (!is_refusal(response)) {
    fail("{}: cannot download {} ({}); run the same command again to resume", id_.text(), name,
         response.describe());
  }
  if (response.header("x-error-code") == "GatedRepo" || (listing.gated && response.status != 404)) {
    fail_gated();
  }
  throw FileRefused(fmt::format("{}: {} lists {} but refuses it ({}); check HF_ENDPOINT, or {}",
                                id_.text(), settings_.endpoint, name, response.describe(),
                                token_advice()));
}

void HubApi::fail_gated() const {
  fail("{}: the model is gated; ask for access at {}/{}, and {}", id_.text(), settings_.endpoint,
       id_.repo, token_advice());
}

void HubApi::fail_unsafe(std::string_view what, const std::string& value) const {
  fail("{}: {} sent an invalid {}, \"{}\"; check HF_ENDPOINT", id_.text(), settings_.endpoint, what,
       percent_encode(value, "/ "));
}

std::string HubApi::token_advice() const {
  return settings_.token.empty() ? "set HF_TOKEN to a token that may read it"
                                 : "check that your token (HF_TOKEN) is valid and may read it";
}

}  // namespace bitpress
