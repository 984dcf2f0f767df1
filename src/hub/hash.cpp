#include "hub/hash.h"

#include <openssl/evp.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "base/error.h"
#include "hub/names.h"

namespace bitpress {

bool is_hash_etag(std::string_view etag) { return is_hex(etag, 64) || is_hex(etag, 40); }

bool matches_etag(const File& file, std::string_view etag) {
  const auto check = [&](int result) {
    if (result != 1) fail_file(file.path(), "OpenSSL cannot hash it; check its configuration");
  };
  const uint64_t size = file.size();
  const bool is_git = etag.size() == 40;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(hash ? EVP_DigestInit_ex(hash.get(), is_git ? EVP_sha1() : EVP_sha256(), nullptr) : 0);
  if (is_git) {
    const std::string prefix = fmt::format("blob {}", size);
    check(EVP_DigestUpdate(hash.get(), prefix.c_str(), prefix.size() + 1));  // with its NUL
  }
  std::vector<char> buffer(1 << 19);
  for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
    const size_t piece = std::min<uint64_t>(buffer.size(), size - offset);
    file.read(offset, buffer.data(), piece);
    check(EVP_DigestUpdate(hash.get(), buffer.data(), piece));
  }
  std::vector<unsigned char> digest(etag.size() / 2);
  check(EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(digest, "")) == etag;
}

}  // namespace bitpress
