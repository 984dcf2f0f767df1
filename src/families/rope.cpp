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

double yarn_gain(double factor, double mscale) {
  return 1 + 0.1 * mscale * std::log(std::max(factor, 1.0));
}

Rope::Rope(double theta, size_t channels)
    : settings{theta}, angles_{std::vector<float>(channels / 2)} {
  for (size_t i = 0; i < channels / 2; ++i)
    angles_.frequencies[i] =
        1 / std::pow(static_cast<float>(theta), static_cast<float>(2 * i) / channels);
}

Rope::Rope(Config& config, size_t head_size, std::string_view layer_type) {
  const bool has_new = config.has("rope_parameters");
  Config all = config.section(config.has("rope_scaling") && !(has_new && !layer_type.empty())
                                  ? "rope_scaling"
                                  : "rope_parameters");
  Config options = !layer_type.empty() && all.has(layer_type) ? all.section(layer_type) : all;
  double theta = options.number("rope_theta", config.number("rope_theta", 1e4));
  if (config.flag("rope_alpha") && options.has("alpha")) {
    theta *= std::pow(options.number("alpha"), head_size / (head_size - 2.0));
    for (const char* unused : {"beta_fast", "beta_slow", "mscale", "mscale_all_dim"})
      options.has(unused);
  }
  const double usual_share = config.number("rotary_dim", head_size) / head_size;
  const double share =
      options.number("partial_rotary_factor", config.number("partial_rotary_factor", usual_share));
  if (share > 1 || (share != 1 && !config.declares("partial_rotary_factor")))
    options.refuse("partial_rotary_factor", "this family turns all of a head's channels");
  const auto channels = static_cast<size_t>(static_cast<double>(head_size) * std::min(share, 1.0));
  // A proportional rope keeps a whole head's frequencies, and stops the slow ones.
  *this = Rope(theta, options.word("rope_type", "") == "proportional" ? head_size : channels);
  std::fill(angles_.frequencies.begin() + channels / 2, angles_.frequencies.end(), 0);
  interleaved = config.flag("rope_interleave");

  const size_t longest = config.whole("max_position_embeddings").value_or(2048);
  trained_context =
      config.whole("original_max_position_embeddings", 1)
          .value_or(options.whole("original_max_position_embeddings", 1).value_or(longest));
  if (config.flag("llama_4_scaling")) query_growth = options.number("llama_4_scaling_beta", 0);
  scale(options, theta, longest);
  // For text alone, the three axes of an image's positions are the same.
  for (const char* unused : {"mrope_section", "mrope_interleaved", "max_position_embeddings"})
    options.has(unused);
  options.refuse_unread();
}

void Rope::scale(Config& options, double theta, size_t longest) {
  const std::string type = options.word("rope_type", options.word("type", "default"));
  settings.type = type;
  if (type == "default" || type == "mrope") return;
  if (type == "longrope" || type == "su") return scale_as_longrope(options, longest);
  const double factor = options.number(
      "factor",
      type == "linear" || type == "yarn" || type == "llama3" ? std::nullopt : std::optional(1.0));
  if (type == "dynamic") return;  // it changes only past the longest context, which is refused
  settings.factor = factor;
  if (type == "yarn") return scale_as_yarn(options, theta, factor);
  std::vector<float>& frequencies = angles_.frequencies;
  if (type == "linear" || type == "proportional")
    return slow_down(frequencies, factor, [](size_t /*i*/) { return 0; });
  if (type != "llama3") {
    return options.refuse(
        options.has("rope_type") ? "rope_type" : "type",
        "bitpress knows default, linear, dynamic, llama3, yarn, longrope and proportional");
  }
  const double low = options.number("low_freq_factor");
  const double high = options.number("high_freq_factor");
  slow_down(frequencies, factor, [&](size_t i) {
    return (trained_context * frequencies[i] / kTurn - low) / (high - low);
  });
}

void Rope::scale_as_yarn(Config& options, double theta, double factor) {
  // YaRN keeps the frequencies that turned often within the trained context.
  const auto pairs = static_cast<double>(angles_.frequencies.size());
  const auto index_of = [&](double turns) {
    return pairs * std::log(trained_context / (turns * kTurn)) / std::log(theta);
  };
  settings.beta_fast = options.number("beta_fast", 32);
  settings.beta_slow = options.number("beta_slow", 1);
  settings.truncates = options.flag("truncate", true);
  double first = index_of(settings.beta_fast);
  double last = index_of(settings.beta_slow);
  if (settings.truncates) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  slow_down(angles_.frequencies, factor,
            [&](size_t i) { return 1 - (i - first) / (last == first ? 0.001 : last - first); });
  const auto gain = [&](double mscale) { return yarn_gain(factor, mscale); };
  const double mscale = options.number("mscale", 0);
  const double of_all = settings.mscale_all_dim = options.number("mscale_all_dim", 0);
  magnitude_ = options.number("attention_factor",
                              mscale != 0 && of_all != 0 ? gain(mscale) / gain(of_all) : gain(1));
  score_gain = gain(of_all) * gain(of_all);
}

void Rope::scale_as_longrope(Config& options, size_t longest) {
  long_angles_ = angles_;
  for (const auto& [key, angles] :
       {std::pair{"short_factor", &angles_}, {"long_factor", &long_angles_}}) {
    const std::vector<double> factors = options.numbers(key);
    if (factors.size() != angles->frequencies.size())
      return options.refuse(key, "longrope needs a number for each pair of channels that turn");
    for (size_t i = 0; i < factors.size(); ++i) angles->frequencies[i] /= factors[i];
  }
  const double factor = options.number("factor", static_cast<double>(longest) / trained_context);
  magnitude_ = options.number("attention_factor", std::sqrt(1 + std::log(std::max(factor, 1.0)) /
                                                                    std::log(trained_context)));
}

std::span<const float> Rope::table(size_t first_position, size_t count) const {
  const size_t end = first_position + count;
  const Angles& angles =
      end > trained_context && !long_angles_.frequencies.empty() ? long_angles_ : angles_;
  const std::vector<float>& frequencies = angles.frequencies;
  std::vector<float>& table = angles.table;
  const size_t half = frequencies.size();
  const size_t known = table.size() / std::max<size_t>(2 * half, 1);
  table.resize(std::max(known, end) * 2 * half);
  for (size_t position = known; position < end; ++position) {
    for (size_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(position) * frequencies[i];  // in F32, as in training
      table[position * 2 * half + i] = std::cos(angle) * magnitude_;
      table[position * 2 * half + half + i] = std::sin(angle) * magnitude_;
    }
  }
  return std::span(table).subspan(first_position * 2 * half, count * 2 * half);
}

}  // namespace bitpress
