#include "families/gguf_rope.h"

#include <fmt/format.h>
#include <algorithm>
#include <charconv>
#include <cmath>

namespace bitpress {
namespace {

using RopeTable = std::vector<float>;

// Llama 3's scaling, with the constants that models are published with, if that gives the table.
bool read_as_llama3(const RopeTable& factors, Json& rope) {
  const RopeTable plain = Rope(rope["rope_theta"].get<double>(), 2 * factors.size()).frequencies();
  for (const double high : {4.0, 1.0}) {
    Json config{{"rope_parameters", rope}};
    Json& guess = config["rope_parameters"];
    guess.update({{"rope_type", "llama3"},
                  {"factor", shortest(std::ranges::max(factors))},
                  {"low_freq_factor", 1.0},
                  {"high_freq_factor", high},
                  {"original_max_position_embeddings", 8192}});
    constexpr std::string_view kDeclared[] = {"rope_parameters"};
    Config options(config, {}, kDeclared);
    const RopeTable scaled = Rope(options, 2 * factors.size(), "").frequencies();
    bool fits = true;
    for (size_t i = 0; i < factors.size(); ++i)
      fits = fits && std::abs(scaled[i] * factors[i] / plain[i] - 1) < 1e-5;
    if (!fits) continue;
    rope = guess;
    return true;
  }
  return false;
}

// Gemma 4's table leaves the fast frequencies as they are, and stops the others.
bool read_as_proportional(const RopeTable& factors, Json& rope) {
  const auto stopped = std::ranges::find_if(factors, [](float factor) { return factor != 1; });
  if (!std::all_of(stopped, factors.end(), [](float factor) { return factor > 1e20; }))
    return false;
  if (stopped == factors.end()) return true;
  rope["rope_type"] = "proportional";
  rope["partial_rotary_factor"] = static_cast<double>(stopped - factors.begin()) / factors.size();
  return true;
}

void read_rope_tables(Config& keys, const GgufModel& model, size_t pairs, size_t trained,
                      Json& rope) {
  const auto table = [&](std::string_view option, const char* name) {
    const auto found = model.rope_tables.find(name);
    if (!keys.flag(option) || found == model.rope_tables.end()) return RopeTable();
    if (found->second.size() == pairs &&
        std::ranges::all_of(found->second, [](float x) { return x > 0 && std::isfinite(x); }))
      return found->second;
    keys.refuse("rope.dimension_count",
                fmt::format("{} needs a positive number for each pair of them", name));
    return RopeTable();
  };
  const RopeTable only = table("rope_freqs", kRopeFactors);
  const RopeTable short_factors = only.empty() ? table("rope_factors", kShortRopeFactors) : only;
  const RopeTable long_factors = only.empty() ? table("rope_factors", kLongRopeFactors) : only;
  if (short_factors.empty() || long_factors.empty()) return;
  if (rope["rope_type"] != "default")
    return keys.refuse("rope.scaling.factor", "bitpress cannot apply it beside a table of factors");
  if (!only.empty() && (read_as_proportional(only, rope) || read_as_llama3(only, rope))) return;
  // Any other table can be said in LongRoPE's terms.
  rope.update({{"rope_type", "longrope"},
               {"short_factor", short_factors},
               {"long_factor", long_factors},
               {"attention_factor", shortest(keys.number("rope.scaling.attn_factor", 1))},
               {"original_max_position_embeddings", trained}});
}

void read_yarn(Config& keys, double factor, size_t trained, Json& rope) {
  rope["original_max_position_embeddings"] = trained;
  if (keys.declares("rope.scaling.yarn_beta_fast")) {
    rope["beta_fast"] = shortest(keys.number("rope.scaling.yarn_beta_fast"));
    rope["beta_slow"] = shortest(keys.number("rope.scaling.yarn_beta_slow"));
  }
  double magnitude = yarn_gain(factor, 1);
  if (const double multiplier = keys.number("rope.scaling.yarn_log_multiplier", 0)) {
    const bool is_latent = keys.declares("attention.kv_lora_rank");
    const double of_all = shortest(multiplier * (is_latent ? 10 : 1));
    rope["mscale"] = is_latent ? of_all : 1;
    rope["mscale_all_dim"] = of_all;
    magnitude = is_latent ? 1 : magnitude / yarn_gain(factor, of_all);
  }
  if (const double more = keys.number("rope.scaling.attn_factor", 1); more != 1)
    rope["attention_factor"] = shortest(magnitude * more);
}

}  // namespace

double shortest(double value) {
  const std::string text = fmt::format("{}", static_cast<float>(value));
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

Json rope_parameters_of(Config& keys, const GgufModel& model, size_t head_size) {
  const size_t channels = keys.size("rope.dimension_count", head_size);
  if (channels > head_size || channels % 2 != 0)
    keys.refuse("rope.dimension_count", "it must be even, and at most a head's size");
  double theta = keys.number("rope.freq_base");
  if (const double alpha = keys.number("rope.scaling.alpha", 0); alpha > 0)
    theta *= std::pow(alpha, head_size / (head_size - 2.0));
  if (!std::isnormal(static_cast<float>(theta))) keys.refuse("rope.freq_base", "no model has it");
  Json rope{{"rope_type", "default"}, {"rope_theta", shortest(theta)}};

  const std::string type = keys.word("rope.scaling.type", "linear");
  if (type != "none" && type != "linear" && type != "yarn" && type != "longrope")
    keys.refuse("rope.scaling.type", "llama.cpp knows none, linear, yarn and longrope");
  const double factor = shortest(keys.number("rope.scaling.factor", 0));
  const size_t trained = keys.whole("rope.scaling.original_context_length", 1)
                             .value_or(keys.whole("context_length").value_or(1));
  if (type != "none" && factor != 0 && factor != 1) {
    rope["rope_type"] = type == "yarn" ? type : "linear";
    rope["factor"] = factor;
    if (type == "yarn") read_yarn(keys, factor, trained, rope);
  }
  read_rope_tables(keys, model, channels / 2, trained, rope);
  if (keys.declares("attention.temperature_scale")) {
    rope["llama_4_scaling_beta"] = shortest(keys.number("attention.temperature_scale", 0));
    if (!rope.contains("original_max_position_embeddings"))
      rope["original_max_position_embeddings"] = trained;
  }
  if (channels < head_size) {
    const double share = static_cast<double>(channels) / head_size;
    // Readers round its product with the head's size down.
    rope["partial_rotary_factor"] = share * head_size < channels ? std::nextafter(share, 1) : share;
  }
  return rope;
}

}  // namespace bitpress
