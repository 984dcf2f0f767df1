#include "cli/aliases.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress::cli {
namespace {

struct Alias {
  std::string_view theirs, ours;
  bool means_tuning = false;  // which is AutoRound's default, and not ours
};

constexpr Alias kAliases[] = {{"--model", "MODEL"},
                              {"--output-dir", "--output"},
                              {"--nsamples", "--samples", true},
                              {"--seqlen", "--context", true},
                              {"--batch-size", "--batch", true},
                              {"--ignore-layers", "--ignore-layers"},
                              {"--fp-layers", "--ignore-layers"}};

const std::map<std::string, std::string> kFormats{{"auto_round", "auto-round"},
                                                  {"auto_round:auto_gptq", "auto-round"},
                                                  {"auto_gptq", "gptq"},
                                                  {"llm_compressor", "compressed-tensors"}};

const Flag* find_flag(const Command& command, std::string_view name) {
  const auto found = std::ranges::find_if(command.flags, [&](const Flag& flag) {
    return name.starts_with('-') && std::ranges::count(split(flag.names, ','), name) > 0;
  });
  return found == command.flags.end() ? nullptr : &*found;
}

class Translation {
 public:
  explicit Translation(bool quantizes) : quantizes_(quantizes) {}

  void add(std::string_view name, const std::string& value) {
    if (name == "MODEL") {
      words.push_back(value);
    } else if (name == "--ignore-layers") {
      // Any part of a name matches, but "layers.1" is not "layers.10".
      for (const std::string_view item : split(value, ',')) {
        const std::string_view part = trim(item);
        if (part.empty()) continue;
        add("--ignore", fmt::format("*{}{}*", part, std::isdigit(part.back()) != 0 ? "." : ""));
      }
    } else if (name == "--format" && kFormats.contains(value)) {
      add(name, kFormats.at(value));
    } else if (name == "--scheme" && quantizes_ && lower(value) == "w4a16_mixed") {
      add(name, "W8A16");
      add("--layer-config", R"({".experts.": {"bits": 4}})");
    } else {
      names_method |= name == "--method" || name == "--recipe";
      if (name == "--iters") iters_at_ = words.size();
      words.insert(words.end(), {std::string(name), value});
    }
  }

  void choose_method() {
    if (!quantizes_) return;
    const bool no_steps = iters_at_ && words[*iters_at_ + 1] == "0";
    if (no_steps && (!names_method || model_free))
      words.erase(words.begin() + *iters_at_, words.begin() + *iters_at_ + 2);
    if (model_free && names_method) fail_usage("--model_free means --method rtn; give one of them");
    if (model_free) add("--method", "rtn");
    if (!names_method && !no_steps && (tunes || (iters_at_ && is_autorounds)))
      add("--method", "signround");
  }

  std::vector<std::string> words;
  bool names_method = false;
  bool is_autorounds = false;
  bool tunes = false;
  bool model_free = false;

 private:
  bool quantizes_;
  std::optional<size_t> iters_at_;
};

}  // namespace

std::vector<std::string> with_own_spellings(const std::vector<std::string>& words,
                                            const Command& command) {
  Translation out(command.name == "quantize");
  auto word = words.begin();
  for (; word != words.end() && *word != "--"; ++word) {
    const size_t equals = word->find('=');
    std::string name = word->substr(0, equals);
    std::ranges::replace(name, '_', '-');
    const auto* alias = std::ranges::find(kAliases, name, &Alias::theirs);
    const bool is_alias = alias != std::end(kAliases);
    const Flag* flag = find_flag(command, name);
    const bool has_value = equals != std::string::npos || word + 1 != words.end();
    if (name == "--model-free" && command.name == "quantize") {
      out.model_free = true;
    } else if (flag != nullptr && std::holds_alternative<bool*>(flag->target)) {
      out.words.push_back(name + word->substr(name.size()));
    } else if ((is_alias || flag != nullptr) && has_value) {
      out.is_autorounds |= is_alias;
      out.tunes |= is_alias && alias->means_tuning;
      out.add(is_alias ? alias->ours : name,
              equals != std::string::npos ? word->substr(equals + 1) : *++word);
    } else {
      out.words.push_back(*word);
    }
  }
  out.choose_method();
  out.words.insert(out.words.end(), word, words.end());
  return out.words;
}

}  // namespace bitpress::cli
