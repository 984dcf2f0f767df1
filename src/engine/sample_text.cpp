#include "engine/sample_text.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/run.h"
#include "base/strings.h"
#include "base/user_cache.h"
#include "containers/fingerprint.h"
#include "engine/generator.h"
#include "text/corpus.h"
#include "text/tokenizer.h"

namespace bitpress {
namespace {

constexpr size_t kCpuContext = 512;
constexpr size_t kGpuContext = 2048;
constexpr size_t kMostSequences = 32;  // at once; each one's text is the same in any batch

std::vector<int32_t> write_text(const Model& model, const std::vector<int32_t>& openers,
                                size_t count, size_t length, uint64_t seed, const RunOptions& run) {
  const uint64_t budget = model.device().memory_budget(run);
  const uint64_t each = model.memory_bytes(length) + 3 * model.vocabulary() * sizeof(float);
  const size_t most = std::clamp<uint64_t>(budget / 2 / each, 1, kMostSequences);
  const size_t at_once = ceil_div(count, ceil_div(count, most));
  Generator generator(model, budget - std::min(budget, at_once * each + model.outline(0).bytes()));

  std::vector<int32_t> ids(count * length);
  Meter meter(run, "writing text", ids.size(), "tokens");
  for (size_t first = 0; first < count; first += at_once) {
    std::vector<Random> generators;
    std::vector<int32_t> tokens;
    for (size_t i = first; i < std::min(first + at_once, count); ++i) {
      Random& random = generators.emplace_back(derive_seed(seed, i));
      tokens.push_back(openers.empty() ? random.below(model.vocabulary()) : openers[0]);
    }
    generator.start(tokens.size(), length);
    for (size_t place = 0; place < length; ++place) {
      if (place > 0) tokens = draw_tokens(model, generator.step(tokens), 1, generators);
      if (place < openers.size()) std::ranges::fill(tokens, openers[place]);
      for (size_t i = 0; i < tokens.size(); ++i) ids[(first + i) * length + place] = tokens[i];
      meter.advance(tokens.size());
    }
  }
  return ids;
}

// Empty unless the bytes are `count` valid ids.
std::vector<int32_t> stored_ids(std::string_view bytes, size_t count, size_t vocabulary) {
  if (bytes.size() != count * sizeof(int32_t)) return {};
  std::vector<int32_t> ids(count);
  std::memcpy(ids.data(), bytes.data(), bytes.size());
  const auto is_valid = [&](int32_t id) { return static_cast<size_t>(id) < vocabulary; };
  return std::all_of(ids.begin(), ids.end(), is_valid) ? ids : std::vector<int32_t>();
}

}  // namespace

size_t choose_context(const Model& model, std::optional<int> asked) {
  if (!asked)
    return std::min(model.device().is_gpu() ? kGpuContext : kCpuContext, model.longest_context());
  if (*asked < 2) fail_usage("--context must be at least 2");
  if (static_cast<size_t>(*asked) > model.longest_context()) {
    fail_usage("--context {} is more than the model takes; use {} or less", *asked,
               model.longest_context());
  }
  return *asked;
}

fs::path tokenizer_file(const Source& source) {
  const Location& location = source.checkpoint().location();
  const fs::path own = location.folder() / "tokenizer.json";
  const fs::path pipelines = location.root / "tokenizer/tokenizer.json";
  return !fs::exists(own) && fs::exists(pipelines) ? pipelines : own;
}

Windows read_windows(const fs::path& file, const fs::path& tokenizer, size_t vocabulary,
                     size_t length, size_t most, const RunOptions& run) {
  Windows windows{read_corpus(file, tokenizer, vocabulary, most, length, run), length};
  if (windows.count() == 0) {
    fail_file(file, "has {}, and one window takes {}; use a longer text or a smaller --context",
              count_of(windows.ids.size(), "token"), length);
  }
  windows.ids.resize(windows.count() * length);
  return windows;
}

Windows builtin_windows(const Model& model, size_t length, size_t most) {
  const fs::path tokenizer = tokenizer_file(model.source());
  if (!fs::exists(tokenizer))
    fail_file(tokenizer,
              "is missing, and the built-in text needs it; use --calibration self, or a file of "
              "token ids");
  Windows windows{read_builtin_text(tokenizer, model.vocabulary(), most, length), length};
  if (windows.count() == 0)
    fail_usage("the built-in text has only {}; use a smaller --context, or another --calibration",
               count_of(windows.ids.size(), "token"));
  windows.ids.resize(windows.count() * length);
  return windows;
}

void check_own_text(uint64_t tokens, std::string_view advice) {
  constexpr uint64_t kMostTokens = 1 << 24;
  if (tokens > kMostTokens)
    fail_usage("the model would have to write {} tokens, and the limit is {}; {}", tokens,
               kMostTokens, advice);
}

std::vector<int32_t> opening_ids(const Model& model) {
  std::vector<int32_t> ids;
  try {
    ids = Tokenizer(tokenizer_file(model.source())).start_ids();
  } catch (const Error&) {
    ids.clear();  // a model needs no tokenizer to write
  }
  std::erase_if(ids, [&](size_t id) { return id >= model.vocabulary(); });
  if (!ids.empty()) return ids;
  ids = special_tokens(model, "bos_token_id");
  if (ids.empty()) ids = special_tokens(model, "eos_token_id");
  ids.resize(std::min<size_t>(ids.size(), 1));
  return ids;
}

Windows own_windows(const Model& model, size_t count, size_t length, uint64_t seed,
                    const RunOptions& run) {
  const std::vector<int32_t> openers = opening_ids(model);
  Fingerprint key;
  key.add(fmt::format("{}", fmt::join(openers, " ")));
  key.add(fmt::format("{} {} {} {}", version(), count, length, seed));
  key.add(model.source().checkpoint());
  if (model.device().is_gpu()) key.add("gpu");
  const std::string name = "text/" + key.hex() + ".i32";
  Windows windows{stored_ids(read_cached(name).value_or(""), count * length, model.vocabulary()),
                  length};
  if (!windows.ids.empty()) return windows;
  windows.ids = write_text(model, openers, count, length, seed, run);
  write_cached(
      name,
      {reinterpret_cast<const char*>(windows.ids.data()), windows.ids.size() * sizeof(int32_t)},
      "the model's text", run);
  return windows;
}

}  // namespace bitpress
