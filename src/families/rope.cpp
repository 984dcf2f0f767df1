#include "families/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace bitpress {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Slows each frequency by `factor`, but for the share of it that `kept` gives.
template <class Kept>
void slow_down(std::vector<float>& frequencies, double factor, const Kept& kept) {
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double share = std::clamp<double>(kept(i), 0, 1);
    frequencies[i] = static_cast<float>(frequencies[i] * (share + (1 - share) / factor));
  }
}

}  // namespace

Rope::Rope(double theta, size_t channels) : frequencies_(channels / 2) {
  for (size_t i = 0; i < frequencies_.size(); ++i)
    frequencies_[i] = 1 / std::pow(static_cast<float>(theta), static_cast<float>(2 * i) / channels);
}

Rope::Rope(Config& config, size_t head_size, std::string_view layer_type) {
  const bool has_new = config.has("rope_parameters");
  Config all = config.section(config.has("rope_scaling") && !(has_new && !layer_type.empty())
                                  ? "rope_scaling"
                                  : "rope_parameters");
  Config options = !layer_type.empty() && all.has(layer_type) ? all.section(layer_type) : all;
  const double theta = options.number("rope_theta", config.number("rope_theta"));
  const double share =
      options.number("partial_rotary_factor", config.number("partial_rotary_factor", 1));
  if (share > 1 || (share != 1 && !config.declares("partial_rotary_factor")))
    options.refuse("partial_rotary_factor", "this family turns all of a head's channels");
  *this = Rope(theta, static_cast<size_t>(static_cast<double>(head_size) * std::min(share, 1.0)));
  scale(options, theta, config.whole("max_position_embeddings").value_or(2048));
  // For text alone, the three axes of an image's positions are the same.
  options.has("mrope_section");
  options.has("mrope_interleaved");
  options.refuse_unread();
}

void Rope::scale(Config& options, double theta, size_t longest) {
  const std::string type = options.word("rope_type", options.word("type", "default"));
  if (type == "default") return;
  if (type != "linear" && type != "llama3" && type != "yarn" && type != "dynamic") {
    return options.refuse(options.has("rope_type") ? "rope_type" : "type",
                          "bitpress knows default, linear, dynamic, llama3 and yarn");
  }
  const double factor = options.number("factor");
  const double trained = options.whole("original_max_position_embeddings", 1).value_or(longest);
  if (type == "dynamic") return;  // it changes only past the longest context, which is refused
  if (type == "linear") return slow_down(frequencies_, factor, [](size_t /*i*/) { return 0; });
  if (type == "llama3") {
    const double low = options.number("low_freq_factor");
    const double high = options.number("high_freq_factor");
    return slow_down(frequencies_, factor, [&](size_t i) {
      return (trained * frequencies_[i] / kTurn - low) / (high - low);
    });
  }
  // YaRN keeps the frequencies that turned often within the trained context.
  const auto pairs = static_cast<double>(frequencies_.size());
  const auto index_of = [&](double turns) {
    return pairs * std::log(trained / (turns * kTurn)) / std::log(theta);
  };
  double first = index_of(options.number("beta_fast", 32));
  double last = index_of(options.number("beta_slow", 1));
  if (options.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  slow_down(frequencies_, factor,
            [&](size_t i) { return 1 - (i - first) / (last == first ? 0.001 : last - first); });
  magnitude_ = options.number("attention_factor", 1 + 0.1 * std::log(std::max(factor, 1.0)));
}

std::span<const float> Rope::table(size_t first_position, size_t count) const {
  const size_t half = frequencies_.size();
  const size_t known = table_.size() / std::max<size_t>(2 * half, 1);
  table_.resize(std::max(known, first_position + count) * 2 * half);
  for (size_t position = known; position < first_position + count; ++position) {
    for (size_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(position) * frequencies_[i];  // in F32, as in training
      table_[position * 2 * half + i] = std::cos(angle) * magnitude_;
      table_[position * 2 * half + half + i] = std::sin(angle) * magnitude_;
    }
  }
  return std::span(table_).subspan(first_position * 2 * half, count * 2 * half);
}

}  // namespace bitpress
