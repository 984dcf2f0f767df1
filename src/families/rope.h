#pragma once

#include <vector>

#include "families/config.h"

namespace bitpress {

// What YaRN multiplies the angles' cosines and sines by.
double yarn_gain(double factor, double mscale);

// The angles of rotary positions.
class Rope {
 public:
  // From `rope_parameters`, or the older `rope_theta` and `rope_scaling`. A family with a rope for
  // each kind of layer names the kind.
  Rope(Config& config, size_t head_size, std::string_view layer_type);
  Rope(double theta, size_t channels);  // with no scaling

  // For each position, the cosines and then the sines. It lasts until the next call.
  std::span<const float> table(size_t first_position, size_t count) const;

  // Of each pair of channels. They differ for a text past the trained context only with LongRoPE.
  const std::vector<float>& frequencies(bool of_long_text = false) const {
    return (of_long_text && !long_angles_.frequencies.empty() ? long_angles_ : angles_).frequencies;
  }
  size_t channels() const { return 2 * angles_.frequencies.size(); }
  float magnitude() const { return magnitude_; }

  // What the frequencies were made from.
  struct Settings {
    double theta = 0;
    std::string type = "default";
    double factor = 1;
    double beta_fast = 0, beta_slow = 0, mscale_all_dim = 0;  // YaRN's
    bool truncates = true;
  } settings;

  bool interleaved = false;  // a channel turns with its neighbour, and not with one half a head on
  float score_gain = 1;      // YaRN's mscale_all_dim, squared, for attention that heeds it
  // If not 0, queries grow by this times the logarithm of how many trained contexts lie before
  // them.
  float query_growth = 0;
  size_t trained_context = 0;

 private:
  struct Angles {
    std::vector<float> frequencies;
    mutable std::vector<float> table;  // as far as it has been needed
  };

  void scale(Config& options, double theta, size_t longest);
  void scale_as_yarn(Config& options, double theta, double factor);
  void scale_as_longrope(Config& options, size_t longest);

  Angles angles_;
  Angles long_angles_;  // LongRoPE's, for a text that is longer than the trained context
  float magnitude_ = 1;
};

}  // namespace bitpress
