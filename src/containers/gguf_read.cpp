// "GGUF", the version and two counts; keys and values; each tensor's name, sides, type and offset.

#include <algorithm>
#include <bit>
#include <cstring>
#include <unordered_set>

#include "base/error.h"
#include "base/ggml_types.h"
#include "base/strings.h"
#include "containers/gguf.h"

namespace bitpress {
namespace {

// A header's fields, in order. No count in it is trusted further than the file is long.
class GgufCursor {
 public:
  explicit GgufCursor(const File& file) : file_(file), size_(file.size()) {}

  uint64_t position() const { return start_ + used_; }

  std::string_view bytes(uint64_t count) {
    if (count > size_ - position()) {
      fail_file(file_.path(), "ends within its header, after {}; download it again",
                format_bytes(size_));
    }
    if (position() + count > kMaxHeaderBytes)
      damaged(fmt::format("its header is longer than {}", format_bytes(kMaxHeaderBytes)));
    if (used_ + count > window_.size()) {
      start_ += std::exchange(used_, 0);
      window_.resize(std::min(size_ - start_, std::max<uint64_t>(count, 1 << 20)));
      file_.read(start_, window_.data(), window_.size());
    }
    return {window_.data() + std::exchange(used_, used_ + count), count};
  }

  template <class T>
  T number() {
    T value{};
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

  std::string text() { return std::string(bytes(number<uint64_t>())); }

  Json value(uint32_t type, const std::string& key) {
    constexpr uint64_t kMostValues = 4'000'000;  // thrice what the largest vocabularies take
    if (++values_ > kMostValues) damaged(fmt::format("it has over {} values", kMostValues));
    switch (type) {  // clang-format off
      case 0: return number<uint8_t>();
      case 1: return number<int8_t>();
      case 2: return number<uint16_t>();
      case 3: return number<int16_t>();
      case 4: return number<uint32_t>();
      case 5: return number<int32_t>();
      case 6: return number<float>();
      case 7: return number<uint8_t>() != 0;
      case 8: return text();
      case kList: return list(key);
      case 10: return number<uint64_t>();
      case 11: return number<int64_t>();
      case 12: return number<double>();
      default: damaged(fmt::format("{} has the unknown type {}", key.substr(0, 100), type));
    }  // clang-format on
  }

  [[noreturn]] void damaged(const std::string& how) const {
    fail_file(file_.path(), "is a damaged GGUF file: {}; download it again", how);
  }

 private:
  static constexpr uint32_t kList = 9;

  Json list(const std::string& key) {
    const auto type = number<uint32_t>();
    if (type == kList) damaged(key.substr(0, 100) + " is a list of lists");
    Json items = Json::array();
    for (auto left = number<uint64_t>(); left > 0; --left) items.push_back(value(type, key));
    return items;
  }

  const File& file_;
  uint64_t size_;
  std::string window_;
  uint64_t start_ = 0, used_ = 0, values_ = 0;
};

void check_gguf_version(GgufCursor& cursor, const File& file) {
  if (file.size() < 4 || cursor.bytes(4) != "GGUF") {
    fail_file(file.path(),
              "does not start with \"GGUF\"; it may be a web page, a Git LFS pointer or unfinished "
              "work, so download or make it again");
  }
  const auto version = cursor.number<uint32_t>();
  if (version == 2 || version == 3) return;
  fail_file(file.path(), "is {}, and bitpress reads little-endian files of versions 2 and 3",
            version >= 1 << 24 && version % (1 << 24) == 0
                ? "a big-endian GGUF file"
                : fmt::format("a GGUF file of version {}", version));
}

// Its offset is still that within the data.
StoredTensor read_gguf_entry(GgufCursor& cursor, const File& file) {
  StoredTensor tensor{{cursor.text()}, &file};
  if (tensor.name.size() > 200) cursor.damaged("a tensor's name is over 200 bytes long");
  const auto rank = cursor.number<uint32_t>();
  if (rank > 4) cursor.damaged(fmt::format("{} has {} sides", tensor.name, rank));
  double count = 1;
  for (uint32_t i = 0; i < rank; ++i) {
    tensor.shape.insert(tensor.shape.begin(), cursor.number<uint64_t>());
    count *= std::max<double>(1, tensor.shape[0]);
  }
  if (count > 0x1p56) cursor.damaged(tensor.name + " is larger than any file");
  if (rank == 0) tensor.shape = {1};

  const auto id = cursor.number<uint32_t>();
  const GgmlType* type = find_ggml_type(&GgmlType::id, id);
  if (type == nullptr) {
    fail_tensor(file.path(), tensor.name,
                "has the type {}, which llama.cpp lacked when this bitpress was made; the file may "
                "be for a fork or a later version",
                id);
  }
  if (tensor.shape.back() % type->weights != 0) {
    cursor.damaged(fmt::format("{} has {} columns, which are no whole blocks of {}", tensor.name,
                               tensor.shape.back(), type->name));
  }
  tensor.dtype = type->dtype.value_or(DType::U8);
  if (!type->dtype) {
    tensor.blocks = type;
    tensor.shape.back() = tensor.shape.back() / type->weights * type->bytes;
  }
  tensor.offset = cursor.number<uint64_t>();
  return tensor;
}

void place_gguf_tensors(const GgufCursor& cursor, const File& file, GgufContents& contents) {
  const Json& stated = member(contents.metadata, "general.alignment");
  const uint64_t alignment = stated.is_null()             ? kGgufAlignment
                             : stated.is_number_integer() ? stated.get<uint64_t>()
                                                          : 0;
  if (!std::has_single_bit(alignment) || alignment > 1 << 30)
    cursor.damaged("general.alignment is no power of two");
  const uint64_t start = round_up(cursor.position(), alignment);
  const uint64_t size = file.size();
  uint64_t end = start;
  std::ranges::stable_sort(contents.tensors, {}, &StoredTensor::offset);
  for (StoredTensor& tensor : contents.tensors) {
    if (tensor.offset > uint64_t{1} << 60 || tensor.offset + start != round_up(end, alignment))
      cursor.damaged(tensor.name + " does not follow the tensor before it");
    tensor.offset += start;
    end = tensor.offset + tensor.bytes();
    if (end <= size) continue;
    const StoredTensor& last = contents.tensors.back();
    fail_tensor(file.path(), tensor.name,
                "is cut short: the file has {} of about {}; download it again", format_bytes(size),
                format_bytes(std::max(end, last.offset + last.bytes())));
  }
}

}  // namespace

bool starts_as_gguf(const fs::path& path) {
  if (std::error_code unknown; !fs::is_regular_file(path, unknown)) return false;
  try {
    std::string start(4, '\0');
    File(path, File::Mode::Read).read(0, start.data(), start.size());
    return start == "GGUF";
  } catch (const Error&) {
    return false;
  }
}

GgufContents read_gguf(const File& file) {
  GgufCursor cursor(file);
  check_gguf_version(cursor, file);
  const auto tensors = cursor.number<uint64_t>();
  const auto keys = cursor.number<uint64_t>();
  if (tensors > kMaxTensors || keys > 100'000)
    cursor.damaged(fmt::format("it claims {} tensors and {} keys", tensors, keys));

  GgufContents contents{Json::object()};
  contents.metadata.get_ref<Json::object_t&>().reserve(keys);  // growing would copy the lists
  std::unordered_set<std::string> seen;
  for (uint64_t i = 0; i < keys; ++i) {
    const std::string key = cursor.text();
    if (!seen.insert(key).second) cursor.damaged(key.substr(0, 100) + " is there twice");
    append(contents.metadata, key, cursor.value(cursor.number<uint32_t>(), key));
  }
  seen.clear();
  for (uint64_t i = 0; i < tensors; ++i) {
    const std::string& name = contents.tensors.emplace_back(read_gguf_entry(cursor, file)).name;
    if (!seen.insert(name).second) cursor.damaged(name + " is there twice");
  }
  place_gguf_tensors(cursor, file, contents);
  return contents;
}

}  // namespace bitpress
