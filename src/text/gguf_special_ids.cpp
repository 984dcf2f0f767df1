// The keys that come from the files beside tokenizer.json: special ids and chat templates.

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/file.h"
#include "base/text_file.h"
#include "text/gguf_keys.h"

namespace bitpress {
namespace {

Json json_if_present(const fs::path& file) {
  return fs::exists(file) ? parse_json(read_text_file(file), file) : Json();
}

std::optional<uint32_t> id_of_named(const Json& entry, const Json& tokens) {
  const Json& content = entry.is_object() ? member(entry, "content") : entry;
  if (!content.is_string()) return std::nullopt;
  const auto found = std::find(tokens.begin(), tokens.end(), content);
  if (found == tokens.end()) return std::nullopt;
  return found - tokens.begin();
}

// All the ids that the files give a role, the tokenizer's own first.
std::vector<uint32_t> ids_in_role(const std::string& role, const TokenizerConfigs& configs,
                                  const Json& config, const Json& tokens) {
  std::vector<uint32_t> ids;
  for (const Json* file : {&configs.tokenizer, &configs.special_tokens}) {
    const std::optional<uint32_t> id = id_of_named(member(*file, role + "_token"), tokens);
    if (id && ids.empty()) ids.push_back(*id);
  }
  for (const Json* file : {&configs.generation, &config, &member(config, "text_config")}) {
    const Json& stated = member(*file, role + "_token_id");
    for (const Json& id : stated) {
      if (id.is_number_unsigned() && id < tokens.size() &&
          std::ranges::count(ids, id.get<uint32_t>()) == 0)
        ids.push_back(id.get<uint32_t>());
    }
    if (!stated.is_null()) break;  // as in transformers, the first file that has it decides
  }
  return ids;
}

using Templates = std::map<std::string, std::string>;

Templates templates_in(const Json& stated) {
  if (stated.is_string()) return {{"default", stated.get<std::string>()}};
  Templates templates;
  for (const Json& entry : stated) {
    const Json& name = member(entry, "name");
    const Json& text = member(entry, "template");
    if (name.is_string() && text.is_string())
      templates.emplace(name.get<std::string>(), text.get<std::string>());
  }
  return templates;
}

Templates find_templates(const fs::path& folder, const TokenizerConfigs& configs) {
  Templates templates;
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file))
    templates["default"] = read_text_file(file);
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder / "additional_chat_templates", absent)) {
    if (entry.path().extension() == ".jinja")
      templates.emplace(entry.path().stem().string(), read_text_file(entry.path()));
  }
  if (templates.empty()) templates = templates_in(member(configs.tokenizer, "chat_template"));
  if (!templates.empty()) return templates;
  return templates_in(member(json_if_present(folder / "chat_template.json"), "chat_template"));
}

}  // namespace

TokenizerConfigs::TokenizerConfigs(const fs::path& folder)
    : tokenizer(json_if_present(folder / "tokenizer_config.json")),
      special_tokens(json_if_present(folder / "special_tokens_map.json")),
      generation(json_if_present(folder / "generation_config.json")) {}

void add_special_ids(const TokenizerConfigs& configs, const Json& config, const Json& tokens,
                     const Surround& surround, Json& metadata, std::vector<std::string>& warnings) {
  for (const auto& [usual_name, name] : kTokenRoles) {
    const std::string role = usual_name;
    std::vector<uint32_t> ids = ids_in_role(role, configs, config, tokens);
    if (role == "bos" || role == "eos") {
      const std::vector<int32_t>& added = role == "bos" ? surround.before : surround.after;
      const bool can_add = added.size() == 1 && added[0] < std::ssize(tokens);
      if (can_add) {
        std::erase(ids, static_cast<uint32_t>(added[0]));
        ids.insert(ids.begin(), added[0]);
      } else if (!added.empty()) {
        warnings.push_back(fmt::format(
            "a GGUF file cannot say which tokens the tokenizer puts {} a text; write them in the "
            "prompt, unless the chat template does",
            role == "bos" ? "before" : "after"));
      }
      const std::string flag = "add_" + role + "_token";
      metadata[ggml_key(flag)] =
          can_add || (added.empty() && !ids.empty() && member(configs.tokenizer, flag) == true);
    }
    if (!ids.empty()) metadata[ggml_key(name) + "_token_id"] = ids[0];
    if (role != "eos" || ids.size() < 2) continue;
    // llama.cpp stops at three ids, and at tokens that it knows by name. Ollama reads the list.
    metadata[ggml_key("eot_token_id")] = ids[1];
    if (ids.size() > 2) metadata[ggml_key("eom_token_id")] = ids[2];
    metadata[ggml_key("eos_token_ids")] = std::vector<int32_t>(ids.begin(), ids.end());
  }
}

void add_chat_templates(const fs::path& folder, const TokenizerConfigs& configs, Json& metadata) {
  Json names = Json::array();
  for (const auto& [stated, text] : find_templates(folder, configs)) {
    std::string name = stated;
    std::ranges::replace_if(
        name, [](uint8_t c) { return c >= 0x80 || std::isalnum(c) == 0; }, '_');
    if (name == "default") {
      metadata["tokenizer.chat_template"] = text;
    } else if (!name.empty()) {
      metadata["tokenizer.chat_template." + name] = text;
      names.push_back(name);
    }
  }
  if (!names.empty()) metadata["tokenizer.chat_templates"] = names;
}

}  // namespace bitpress
