// builtin.txt is model-written. Its kinds of text take turns, so that any start of it is varied.
// A line such as "@@user" begins a chat's turn, and "@@end" ends the chat.

#include <fmt/format.h>

#include <algorithm>

#include "base/file.h"
#include "base/json.h"
#include "base/strings.h"
#include "containers/gguf.h"
#include "text/corpus.h"

namespace bitpress {
namespace {

constexpr char kText[] =
#include "builtin.inc"
    ;

// How a family of chat templates writes a turn: {0} is the role, and {1} the text.
struct TurnStyle {
  std::string_view sign;  // which such a template holds
  std::string_view turn;
  std::string_view answer = turn;
};

constexpr TurnStyle kTurnStyles[] = {
    {"<|im_start|>", "<|im_start|>{0}\n{1}<|im_end|>\n"},
    {"<|start_header_id|>", "<|start_header_id|>{0}<|end_header_id|>\n\n{1}<|eot_id|>"},
    {"<|header_start|>", "<|header_start|>{0}<|header_end|>\n\n{1}<|eot|>"},
    {"<start_of_turn>", "<start_of_turn>user\n{1}<end_of_turn>\n",
     "<start_of_turn>model\n{1}<end_of_turn>\n"},
    {"<|start_of_role|>", "<|start_of_role|>{0}<|end_of_role|>{1}<|end_of_text|>\n"},
    {"<|channel|>", "<|start|>{0}<|message|>{1}<|end|>",
     "<|start|>{0}<|channel|>final<|message|>{1}<|end|>"},
    {"[INST]", "[INST]{1}[/INST]", "{1}</s>"},
    {"<｜User｜>", "<｜User｜>{1}", "<｜Assistant｜>{1}<｜end▁of▁sentence｜>"},
    {"<|end|>", "<|{0}|>\n{1}<|end|>\n"},
    {"<|assistant|>", "<|{0}|>\n{1}\n"},
    {"", "{0}: {1}\n"}};

std::string chat_template(const std::filesystem::path& tokenizer_file) {
  if (starts_as_gguf(tokenizer_file)) {
    const GgufContents contents = read_gguf(File(tokenizer_file, File::Mode::Read));
    return dump_json(member(contents.metadata, "tokenizer.chat_template"));
  }
  const std::filesystem::path folder = tokenizer_file.parent_path();
  if (const auto own = folder / "chat_template.jinja"; std::filesystem::exists(own))
    return read_text_file(own);
  const auto config = folder / "tokenizer_config.json";
  if (!std::filesystem::exists(config)) return "";
  return member(Json::parse(read_file(config), nullptr, false), "chat_template").dump();
}

}  // namespace

std::string builtin_text(const std::filesystem::path& tokenizer_file) {
  const std::string pattern = chat_template(tokenizer_file);
  const TurnStyle& style = *std::ranges::find_if(
      kTurnStyles, [&](const TurnStyle& known) { return contains(pattern, known.sign); });
  std::string text, turn;
  std::string_view role;
  for (const std::string_view line : split(kText, '\n')) {
    if (!line.starts_with("@@")) {
      (role.empty() ? text : turn).append(line).push_back('\n');
      continue;
    }
    if (!role.empty())
      text += fmt::format(fmt::runtime(role == "assistant" ? style.answer : style.turn), role,
                          trim(turn));
    turn.clear();
    role = line == "@@end" ? "" : line.substr(2);
  }
  return text;
}

}  // namespace bitpress
