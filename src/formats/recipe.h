#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "codecs/scheme.h"

namespace bitpress {

class Format;

// One entry of a manifest: the modules that it names take its scheme, or stay in float.
struct Rule {
  enum class Match {
    Name,        // the module's whole name
    NameOrPart,  // that, or if the model has no such module, any name that contains the key
    Search,      // a regular expression, anywhere in the name
    Start,       // a regular expression, from the name's start
  };

  std::string key;
  Match match = Match::Name;
  std::optional<Scheme> scheme;
  bool beats_names = false;       // else a whole name wins, and then the first rule that matches
  bool names_group_size = false;  // even if its recipe does not
};

// What a recipe says of one module.
struct Verdict {
  enum class By { Default, Pattern, Name };

  std::optional<Scheme> scheme;
  By by = By::Default;
  bool names_group_size = false;
};

// What other tools' manifests can say of the method.
enum class Rounding : uint8_t { Unstated, Plain, Tuned };

// Any tool's manifest, in common terms.
struct Recipe {
  const Format* format = nullptr;
  std::string method;  // its name, if bitpress wrote the manifest
  Rounding rounding = Rounding::Unstated;
  std::vector<Rule> rules;
  Scheme scheme;                    // the usual one
  bool covers_the_rest = true;      // modules that no rule names take `scheme`...
  std::vector<std::string> blocks;  // ...if this is empty or they start with one of these
  std::string component;
  bool quantize_adaln = false;
  bool fp8_kv_cache = false;
  bool names_group_size = true;
  std::vector<std::string> ignored_keys;
  Json carried;  // fields that mean nothing here, to be written again

  struct Verdicts {
    std::vector<Verdict> of_modules;
    std::vector<std::string> unused_keys;
  };
  // Takes time in step with the rules plus the modules, not with their product.
  Verdicts judge(const std::vector<std::string>& modules) const;
  // Refuses a rule that is not a valid regular expression.
  void check_patterns() const;
};

// The keys of an object in a manifest.
struct KeyGuide {
  struct Inner;

  std::string keys;  // with spaces between them
  // Keys that hold objects. Under the name "*" stands any key of the user's choice.
  std::vector<Inner> inner;

  // An object whose keys are names, each with such an entry.
  static KeyGuide table(KeyGuide entry);
};

struct KeyGuide::Inner {
  std::string key;
  KeyGuide guide;
};

// The first place of each key that the guide lacks, as in "extra_config.mlp.bist", with
// the key that may be meant.
std::vector<std::string> unknown_keys(const Json& manifest, const KeyGuide& guide);

// Refuses a key of `object` that looks like a misspelling of a known one.
void check_spelling(const Json& object, const std::vector<std::string_view>& known);

// As int_member, but a null is refused: no default can be told from it.
std::optional<int64_t> size_member(const Json& object, std::string_view key);
// Whether an entry with these bits leaves its layer in float.
bool is_float_width(int64_t bits);
// The scheme with the bits and the "group_size" that an entry gives, checked. Errors name the key.
Scheme with_sizes(Scheme scheme, const Json& entry, std::string_view bits_key = "bits",
                  bool has_groups = true);

// Refuses bits and group sizes that no format holds.
Scheme checked_scheme(Scheme scheme, int64_t bits, int64_t group_size);
// The scheme with a scale for each block of [rows, columns].
Scheme with_block(Scheme scheme, const Json& block);

}  // namespace bitpress
