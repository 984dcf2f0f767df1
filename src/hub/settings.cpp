#include "hub/api.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <regex>

#include "base/error.h"
#include "base/strings.h"
#include "hub/http.h"

namespace bitpress {
namespace {

// The value of the first of `names` that is set and not empty.
std::string setting(std::initializer_list<const char*> names, const std::string& fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value && *value) return value;
  }
  return fallback;
}

bool is_true(std::string_view text) {
  const std::string word = lower(text);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

// Expands a leading ~, $NAME and ${NAME}, as huggingface_hub does.
fs::path expand(std::string path) {
  if (path == "~" || path.starts_with("~/")) {
    const passwd* user = getpwuid(getuid());
    path.replace(0, 1, setting({"HOME"}, user ? user->pw_dir : "~"));
  }
  std::string expanded;
  const std::regex variable(R"(\$(\w+)|\$\{(\w+)\})");
  for (std::smatch match; std::regex_search(path, match, variable); path = match.suffix()) {
    const std::string name = match.str(1) + match.str(2);
    expanded += match.prefix().str() + setting({name.c_str()}, match.str());
  }
  return expanded + path;
}

// People set these to billions to mean "never", which libcurl would refuse.
int timeout(const char* name, int fallback) {
  constexpr double kLongest = 3600;
  const double seconds = std::strtod(setting({name}).c_str(), nullptr);
  return seconds > 0 ? static_cast<int>(std::clamp(seconds, 1.0, kLongest)) : fallback;
}

void find_token(const fs::path& home, HubSettings& settings) {
  if (is_true(setting({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return;
  settings.token_source = setting({"HF_TOKEN"}).empty() ? "HUGGING_FACE_HUB_TOKEN" : "HF_TOKEN";
  std::string token = setting({settings.token_source.c_str()});
  if (trim(token).empty()) {
    settings.token_source = expand(setting({"HF_TOKEN_PATH"}, home / "token"));
    std::ifstream file(settings.token_source);
    std::getline(file, token, '\0');
  }
  std::erase_if(token, [](char c) { return c == '\r' || c == '\n'; });
  settings.token = trim(token);
}

// The wheel's libcurl knows only the place that the system which built it has for certificates.
std::string system_ca_bundle() {
  for (const char* bundle : {
           "/etc/pki/tls/certs/ca-bundle.crt",    // Fedora, RHEL
           "/etc/ssl/ca-bundle.pem",              // SUSE
           "/etc/ssl/certs/ca-certificates.crt",  // Debian, Ubuntu, Arch
           "/etc/ssl/cert.pem",                   // Alpine
       }) {
    if (std::error_code absent; fs::exists(bundle, absent)) return bundle;
  }
  return "";
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path home =
      expand(setting({"HF_HOME"}, setting({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface"));
  HubSettings settings;
  settings.cache =
      fs::absolute(expand(setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")));
  settings.endpoint = setting({"HF_ENDPOINT"}, "https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  find_token(home, settings);
  settings.ca_bundle =
      setting({"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}, system_ca_bundle());
  settings.offline = is_true(setting({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  settings.metadata_timeout = timeout("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  settings.download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  if (!settings.offline && origin_of(settings.endpoint).empty()) {
    fail("HF_ENDPOINT is \"{}\"; it must be a URL that starts with https:// or http://",
         settings.endpoint);
  }
  return settings;
}

}  // namespace bitpress
