#include "text/corpus.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "base/text_file.h"
#include "containers/gguf.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace bitpress {
namespace {

constexpr std::string_view kUnpack = "unpack it first";
constexpr std::string_view kExport = "export it as JSONL with a `text` or `input_ids` field";

struct BinaryKind {
  std::string_view magic;
  std::string_view name;
  std::string_view remedy;
};
constexpr std::array<BinaryKind, 10> kBinaryKinds = {{
    {"\x1F\x8B", "a gzip archive", kUnpack},
    {"\x28\xB5\x2F\xFD", "a zstd archive", kUnpack},
    {"\xFD\x37zXZ", "an xz archive", kUnpack},
    {"BZh91AY", "a bzip2 archive", kUnpack},
    {"PK\x03\x04", "a zip archive", kUnpack},
    {"PAR1", "a Parquet file", kExport},
    {"ARROW1", "an Arrow file", kExport},
    {"\xFF\xFF\xFF\xFF", "an Arrow file", kExport},
    {"\x93NUMPY", "a NumPy array", kExport},
    {"%PDF-", "a PDF document", "save its text as .txt"},
}};

void check_kind(const fs::path& path, std::string_view start, std::string_view extension) {
  for (const BinaryKind& kind : kBinaryKinds) {
    if (start.starts_with(kind.magic)) fail_file(path, "is {}; {}", kind.name, kind.remedy);
  }
  if (extension == ".csv" || extension == ".tsv") fail_file(path, "is a table; {}", kExport);
}

bool is_blank(std::string_view text) { return leading_space(text) == text.size(); }

// Gathers texts and ids in order. Texts that follow each other are tokenized as one.
class CorpusBuilder {
 public:
  CorpusBuilder(const fs::path& tokenizer_file, size_t vocabulary, size_t most, size_t window)
      : tokenizer_file_(tokenizer_file), vocabulary_(vocabulary), most_(most), window_(window) {}

  bool empty() const { return empty_; }
  bool wants_more() const { return empty_ || ids_.size() < most_; }

  void add_text(std::string_view text) {
    empty_ = false;
    if (!wants_more()) return;
    text_ += text;
    const size_t wanted = most_ - ids_.size();
    if (text_.size() / kBytesPerToken <= wanted || text_.size() < 2 * tried_bytes_) return;
    tried_bytes_ = text_.size();
    const std::vector<int32_t> ids = tokenizer().encode_start(text_, wanted + kSpareTokens);
    if (ids.size() == wanted + kSpareTokens) add_tokenized(ids);
  }

  void add_ids(const std::vector<int32_t>& ids) {
    if (ids.empty()) return;
    empty_ = false;
    tokenize();
    const size_t count = std::min(ids.size(), most_ - ids_.size());
    ids_.insert(ids_.end(), ids.begin(), ids.begin() + count);
  }

  std::vector<int32_t> finish() {
    tokenize();
    return std::move(ids_);
  }

 private:
  // More than most texts take, so that the first try usually has enough.
  static constexpr size_t kBytesPerToken = 6;
  // What follows a text can change its last tokens, so ids count only if this many come after them.
  static constexpr size_t kSpareTokens = 4096;

  const Tokenizer& tokenizer() {
    if (!tokenizer_) tokenizer_.emplace(tokenizer_file_);
    return *tokenizer_;
  }

  void tokenize() {
    if (!text_.empty()) add_tokenized(tokenizer().encode_start(text_, most_ - ids_.size()));
  }

  void add_tokenized(std::span<const int32_t> ids) {
    const std::vector<int32_t>& start = tokenizer().start_ids();
    for (; !ids.empty(); ids = ids.subspan(1)) {
      const bool opens_window = window_ > start.size() && ids_.size() % window_ == 0;
      // A conversation spells out its own start token.
      if (opens_window && std::ranges::mismatch(start, ids).in1 != start.end()) {
        for (const int32_t id : start) add_token(id);
      }
      add_token(ids[0]);
    }
    text_.clear();
    tried_bytes_ = 0;
  }

  void add_token(int32_t id) {
    if (ids_.size() == most_) return;
    if (static_cast<size_t>(id) >= vocabulary_) {
      fail_file(tokenizer_file_,
                "gives \"{}\" the id {}, outside the model's vocabulary of {}; use the model's "
                "own tokenizer, or take that token out of the text",
                valid_utf8(tokenizer_->decode({&id, 1})), id, vocabulary_);
    }
    ids_.push_back(id);
  }

  const fs::path& tokenizer_file_;
  size_t vocabulary_;
  size_t most_;
  size_t window_;
  std::optional<Tokenizer> tokenizer_;
  std::string text_;        // not yet among the ids
  size_t tried_bytes_ = 0;  // of it, when it last gave too few
  std::vector<int32_t> ids_;
  bool empty_ = true;
};

// A line goes to the builder in parts, as one line may be the whole file.
void add_lines(TextReader& reader, CorpusBuilder& builder) {
  bool in_line = false;
  while (builder.wants_more() && (!reader.text().empty() || reader.read_more())) {
    // A mark shows where two files were joined.
    if (!in_line && reader.text().starts_with("\xEF\xBB\xBF")) reader.skip(3);
    const std::string_view rest = reader.text();
    const std::string_view part = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    if (in_line || !is_blank(part)) {
      builder.add_text(part);
      in_line = !part.ends_with('\n');
    } else if (!part.ends_with('\n')) {
      if (reader.read_more()) continue;
      break;
    }
    reader.skip(part.size());
  }
  if (in_line) builder.add_text("\n");
}

void add_record(const TextRecord& record, CorpusBuilder& builder) {
  builder.add_ids(record.ids);
  if (is_blank(record.text)) return;
  builder.add_text(record.text);
  if (!record.is_conversation && !record.text.ends_with('\n')) builder.add_text("\n");
}

void add_file(const fs::path& file, size_t vocabulary, const RenderChat& render_chat,
              CorpusBuilder& builder) {
  if (fs::is_directory(file)) fail_file(file, "is a folder; name a .txt or .jsonl file in it");
  const std::string extension = lower(file.extension().string());
  TextReader reader(file);
  check_kind(file, reader.raw(), extension);
  reader.read_more();
  const bool by_name = extension == ".jsonl" || extension == ".json" || extension == ".ndjson";
  const bool by_content = starts_with_records(reader.text());
  if (!by_name && !by_content) return add_lines(reader, builder);

  std::string_view advice;
  if (!by_content) advice = "; if the file is plain text, name it .txt";
  if (!by_name) {
    advice =
        "; the file is read as records since it starts as JSON, so to use it as prose, put it in "
        "a record's `text`";
  }
  read_records(reader, vocabulary, render_chat, advice, [&](const TextRecord& record) {
    add_record(record, builder);
    return builder.wants_more();
  });
}

}  // namespace

std::vector<int32_t> read_corpus(const fs::path& file, const fs::path& tokenizer_file,
                                 size_t vocabulary, size_t most, size_t window,
                                 const RunOptions& run) {
  RenderChat render_chat;
  if (run.render_chat) render_chat = std::bind_front(run.render_chat, tokenizer_file.parent_path());
  if (starts_as_gguf(tokenizer_file)) {  // a template beside it may be another model's
    render_chat = [](const auto& /*record*/) -> std::string {
      fail(
          "the record is a conversation, and a GGUF file's chat template is not run; start from "
          "the "
          "model's folder (for eval, as --against), or render `messages` into a `text` field");
    };
  }
  CorpusBuilder builder(tokenizer_file, vocabulary, most, window);
  add_file(file, vocabulary, render_chat, builder);
  if (builder.empty()) fail_file(file, "is empty; name a file that holds text or `input_ids`");
  return builder.finish();
}

std::vector<int32_t> read_builtin_text(const fs::path& tokenizer_file, size_t vocabulary,
                                       size_t most, size_t window) {
  CorpusBuilder builder(tokenizer_file, vocabulary, most, window);
  builder.add_text(builtin_text(tokenizer_file));
  return builder.finish();
}

}  // namespace bitpress
