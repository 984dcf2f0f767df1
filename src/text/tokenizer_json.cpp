#include "text/tokenizer_spec.h"

#include <fstream>
#include <string>
#include <utility>

#include "base/error.h"

namespace bitpress {
namespace {

constexpr size_t kMaxDepth = 64;

class TableReader : public nlohmann::json_sax<Json> {
 public:
  TableReader(Json& root, BpeTables& tables) : root_(root), tables_(tables) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool key(std::string& name) override {
    key_ = name;
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::Vocab || value >= Vocabulary::kIdLimit) return add(value);
    tables_.tokens.push_back(key_);
    tables_.ids.push_back(static_cast<int32_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (place_ == Place::Pair) {
      tables_.merges.push_back(value);
    } else if (place_ != Place::Merges) {
      add(value);
    } else if (!value.starts_with("#version")) {
      const std::string_view pair = value;
      const size_t space = pair.find(' ');
      if (space == std::string_view::npos) fail_table();
      tables_.merges.push_back(pair.substr(0, space));
      tables_.merges.push_back(pair.substr(space + 1));
    }
    return true;
  }

  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool end_object() override { return close(); }

  bool start_array(size_t /*size*/) override {
    if (place_ != Place::Merges) return open(Json::array());
    place_ = Place::Pair;
    pair_start_ = tables_.merges.size();
    return true;
  }

  bool end_array() override {
    if (place_ != Place::Pair) return close();
    if (tables_.merges.size() != pair_start_ + 2) fail_table();
    place_ = Place::Merges;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::detail::exception& error) override {
    const std::string_view what = error.what();  // "[json.exception...] parse error at ..."
    fail("not valid JSON: {}", what.substr(what.find("] ") + 2, 200));
  }

 private:
  enum class Place : uint8_t { Tree, Vocab, Merges, Pair };

  [[noreturn]] void fail_table() const {
    if (place_ == Place::Vocab) fail("the token \"{}\" has no valid id", key_);
    fail("the merge of rank {} is not a pair of tokens",
         (place_ == Place::Pair ? pair_start_ : tables_.merges.size()) / 2);
  }

  Json& insert(Json value) {
    if (place_ != Place::Tree) fail_table();
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    append(parent, key_, std::move(value));
    return parent.back();
  }

  bool add(Json value) {
    insert(std::move(value));
    return true;
  }

  bool open(Json container) {
    if (open_.size() == kMaxDepth) fail("JSON nested more than {} deep", kMaxDepth);
    const bool in_model = open_.size() == 2 && open_.back() == &member(root_, "model");
    open_.push_back(&insert(std::move(container)));
    if (in_model && key_ == "vocab" && open_.back()->is_object()) place_ = Place::Vocab;
    if (in_model && key_ == "merges" && open_.back()->is_array()) place_ = Place::Merges;
    return true;
  }

  bool close() {
    open_.pop_back();
    place_ = Place::Tree;
    return true;
  }

  Json& root_;
  BpeTables& tables_;
  std::vector<Json*> open_;
  std::string key_;
  Place place_ = Place::Tree;
  size_t pair_start_ = 0;
};

}  // namespace

Json parse_tokenizer_json(const fs::path& file, BpeTables& tables) {
  if (!fs::exists(file)) fail("does not exist, and text cannot be tokenized without it");
  std::ifstream stream(file, std::ios::binary);
  if (!stream || fs::is_directory(file)) fail("is not a file that can be read");
  Json root;
  TableReader reader(root, tables);
  Json::sax_parse(stream, &reader);
  return root;
}

}  // namespace bitpress
