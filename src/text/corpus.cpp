#include "text/corpus.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "io/file.h"
#include "io/text_file.h"
#include "text/records.h"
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

void check_kind(const fs::path& path, std::string_view extension) {
  if (fs::is_directory(path)) fail_file(path, "is a folder; name a .txt or .jsonl file in it");
  if (fs::exists(path) && !fs::is_regular_file(path)) {
    fail_file(path, "is a pipe or a device; save the text to a file");
  }
  const File file(path, File::Mode::Read);
  std::string start(std::min<uint64_t>(file.size(), 8), '\0');
  file.read(0, start.data(), start.size());
  for (const BinaryKind& kind : kBinaryKinds) {
    if (start.starts_with(kind.magic)) fail_file(path, "is {}; {}", kind.name, kind.remedy);
  }
  if (extension == ".csv" || extension == ".tsv") fail_file(path, "is a table; {}", kExport);
}

bool is_blank(std::string_view text) { return leading_space(text) == text.size(); }

// Gathers texts and ids in order. Texts that follow each other are tokenized as one.
class CorpusBuilder {
 public:
  CorpusBuilder(const fs::path& tokenizer_file, size_t vocabulary, size_t most)
      : tokenizer_file_(tokenizer_file), vocabulary_(vocabulary), most_(most) {}

  bool empty() const { return empty_; }

  void add_text(std::string_view text, bool as_it_is = false) {
    if (is_blank(text)) return;
    empty_ = false;
    text_ += text;
    if (!as_it_is && !text.ends_with('\n')) text_ += '\n';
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
  void tokenize() {
    if (text_.empty()) return;
    if (!tokenizer_) tokenizer_.emplace(tokenizer_file_);
    for (const int32_t id : tokenizer_->encode_start(text_, most_ - ids_.size())) {
      if (static_cast<size_t>(id) >= vocabulary_) {
        fail_file(tokenizer_file_,
                  "gives \"{}\" the id {}, outside the model's vocabulary of {}; use the model's "
                  "own tokenizer, or take that token out of the text",
                  valid_utf8(tokenizer_->decode({&id, 1})), id, vocabulary_);
      }
      ids_.push_back(id);
    }
    text_.clear();
  }

  const fs::path& tokenizer_file_;
  size_t vocabulary_;
  size_t most_;
  std::optional<Tokenizer> tokenizer_;
  std::string text_;
  std::vector<int32_t> ids_;
  bool empty_ = true;
};

void add_lines(std::string_view content, CorpusBuilder& builder) {
  while (!content.empty()) {
    if (content.starts_with("\xEF\xBB\xBF")) content.remove_prefix(3);  // two files were joined
    const std::string_view line = content.substr(0, content.find('\n'));
    builder.add_text(line);
    content.remove_prefix(std::min(line.size() + 1, content.size()));
  }
}

void add_file(const fs::path& file, size_t vocabulary, const RenderChat& render_chat,
              CorpusBuilder& builder) {
  const std::string extension = lower(file.extension().string());
  check_kind(file, extension);
  const std::string content = read_text_file(file);
  if (extension == ".jsonl" || extension == ".json" || extension == ".ndjson" ||
      starts_with_record(content)) {
    read_records(content, file, vocabulary, render_chat, [&](const TextRecord& record) {
      builder.add_text(record.text, record.is_conversation);
      builder.add_ids(record.ids);
    });
  } else {
    add_lines(content, builder);
  }
}

}  // namespace

std::vector<int32_t> read_corpus(const fs::path& file, const fs::path& tokenizer_file,
                                 size_t vocabulary, size_t most, const RunOptions& run) {
  RenderChat render_chat;
  if (run.render_chat) render_chat = std::bind_front(run.render_chat, tokenizer_file.parent_path());
  CorpusBuilder builder(tokenizer_file, vocabulary, most);
  add_file(file, vocabulary, render_chat, builder);
  if (builder.empty()) fail_file(file, "is empty; name a file that holds text or `input_ids`");
  return builder.finish();
}

}  // namespace bitpress
