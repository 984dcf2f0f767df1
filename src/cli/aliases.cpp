#include "cli/command.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/regex.h"
#include "base/strings.h"

namespace bitpress::cli {
namespace {

using Table = std::map<std::string_view, std::string_view>;

const Table kRenamed{{"--model", "MODEL"},
                     {"--model-name", "MODEL"},
                     {"--output-dir", "--output"},
                     {"--nsamples", "--samples"},
                     {"--seqlen", "--context"},
                     {"--batch-size", "--batch"},
                     {"--ignore-layers", "--ignore-layers"},
                     {"--fp-layers", "--ignore-layers"}};

const Table kAdvice{{"--dataset", "use --calibration FILE, or let the model write its own text"},
                    {"--quant-lm-head", "use --include lm_head"},
                    {"--device-map", "use --device"},
                    {"--low-gpu-mem-usage", "leave it out, as one block is loaded at a time"},
                    {"--shared-layers", "leave it out, as fused layers always share a scheme"},
                    {"--enable-alg-ext", "use --method best"}};

const Flag* find_flag(const Command& command, std::string_view name) {
  const auto found = std::ranges::find_if(command.flags, [&](const Flag& flag) {
    return name.starts_with('-') && std::ranges::count(split(flag.names, ','), name) > 0;
  });
  return found == command.flags.end() ? nullptr : &*found;
}

// Any part of a name matches, but "layers.1" is not "layers.10".
std::string as_pattern(std::string_view part) {
  const bool is_regex = part.find_first_of("*^$|()[]?+\\") != std::string_view::npos;
  const bool ends_in_number = std::isdigit(part.back()) != 0 || part.back() == ']';
  return fmt::format("re:{}{}", is_regex ? std::string(part) : escape_regex(part),
                     ends_in_number ? "\\." : "");
}

// A command line's flags with values, in our names.
class Translation {
 public:
  void add(std::string_view name, const std::string& value) {
    if (name == "--ignore-layers") {
      for (const std::string_view part : split(value, ',')) {
        if (!trim(part).empty()) add("--ignore", as_pattern(trim(part)));
      }
    } else {
      flags_.emplace_back(name, value);
    }
  }

  // AutoRound tunes by default, and takes the settings for it even when it does not.
  void choose_method(bool model_free, bool is_autorounds) {
    const bool is_chosen = value("--method") || value("--recipe");
    if (model_free && value("--method"))
      fail_usage("--model_free means --method rtn; give one of them");
    const bool no_steps = parse_decimal<int>(value("--iters").value_or("")) == 0;
    const auto is_for_tuning = [](const Setting& flag) {
      return flag.first == "--iters" || flag.first == "--samples" || flag.first == "--context" ||
             flag.first == "--batch";
    };
    if (model_free) {
      std::erase_if(flags_, is_for_tuning);
      add("--method", "rtn");
    } else if (is_autorounds && !is_chosen && !no_steps && !value("--kv-cache") &&
               std::ranges::any_of(flags_, is_for_tuning)) {
      add("--method", "signround");
    }
  }

  void append_to(std::vector<std::string>& words) const {
    for (const auto& [name, text] : flags_) {
      if (name != "MODEL") words.push_back(name);
      words.push_back(text);
    }
  }

 private:
  using Setting = std::pair<std::string, std::string>;

  std::optional<std::string> value(std::string_view name) const {
    const auto found = std::ranges::find(flags_, name, &Setting::first);
    return found == flags_.end() ? std::nullopt : std::optional(found->second);
  }

  std::vector<Setting> flags_;
};

}  // namespace

std::vector<std::string> with_own_spellings(const std::vector<std::string>& words,
                                            const Command& command) {
  const bool quantizes = command.name == "quantize";
  Translation flags;
  std::vector<std::string> own;
  std::vector<std::string> last;  // a flag that lacks its value must not take another's name for it
  bool model_free = false;
  bool is_autorounds = false;
  auto word = words.begin();
  for (; word != words.end() && *word != "--"; ++word) {
    const std::string typed = word->substr(0, word->find('='));
    const bool has_value = typed != *word;
    std::string name = typed;
    std::ranges::replace(name, '_', '-');
    const Flag* flag = find_flag(command, name);
    if (quantizes && kAdvice.contains(name))
      fail_usage("there is no {}; {}", typed, kAdvice.at(name));
    if (quantizes && !has_value && (name == "--model-free" || name == "--disable-opt-rtn")) {
      model_free = true;
    } else if (flag != nullptr && std::holds_alternative<bool*>(flag->target)) {
      own.push_back(name + word->substr(name.size()));
    } else if (flag == nullptr && !kRenamed.contains(name)) {
      own.push_back(*word);
    } else if (!has_value && word + 1 == words.end()) {
      last.push_back(*word);
    } else {
      is_autorounds |= flag == nullptr || name != typed;
      flags.add(flag == nullptr ? kRenamed.at(name) : name,
                has_value ? word->substr(typed.size() + 1) : *++word);
    }
  }
  if (quantizes) flags.choose_method(model_free, is_autorounds);
  flags.append_to(own);
  own.insert(own.end(), last.begin(), last.end());
  own.insert(own.end(), word, words.end());
  return own;
}

void use_own_values(QuantizeOptions& options) {
  if (options.iters == 0 && options.method.empty() && options.recipe.empty())
    options.iters = options.samples = options.context = options.batch = std::nullopt;
  if (lower(options.scheme) != "w4a16_mixed") return;
  if (!options.layer_config.empty() || options.bits)
    fail_usage(
        R"(W4A16_MIXED is --bits 8 --layer-config '{{".experts.": {{"bits": 4}}}}'; to change it, write it so)");
  options.scheme = "W8A16";
  options.layer_config = R"({".experts.": {"bits": 4}})";
}

}  // namespace bitpress::cli
