#include "hub/fetch.h"

#include <cstring>

#include "base/error.h"
#include "base/run.h"
#include "base/thread_pool.h"
#include "containers/container.h"

namespace bitpress {
namespace {

uint64_t first_number(std::string_view bytes) {
  uint64_t number = 0;
  std::memcpy(&number, bytes.data(), std::min(bytes.size(), sizeof number));
  return number;
}

std::shared_ptr<const RemoteFile> as_remote(const std::shared_ptr<HubConnection>& hub,
                                            const HubFile& file, std::string start) {
  auto read = [hub, file, start = std::move(start)](uint64_t offset, void* data, size_t bytes) {
    if (offset + bytes > start.size())
      return hub->api.read(hub->listing, file, offset, {static_cast<char*>(data), bytes});
    start.copy(static_cast<char*>(data), bytes, offset);
  };
  return std::make_shared<RemoteFile>(RemoteFile{*file.size, std::move(read)});
}

std::shared_ptr<const RemoteFile> open_one(const std::shared_ptr<HubConnection>& hub,
                                           const HubCache& cache, const std::string& name) {
  const std::string& commit = hub->listing.commit;
  if (const std::string head = cache.head(commit, name); head.size() > sizeof(uint64_t))
    return as_remote(hub, {name, "", first_number(head)}, head.substr(sizeof(uint64_t)));
  const HubFile file = hub->api.describe(hub->listing, name);
  if (!file.size)
    throw CannotStream("the hub does not give its size; leave out --stream", Error::Kind::Failure,
                       name);
  std::string start;
  const auto extend = [&](uint64_t wanted) {
    const size_t known = start.size();
    start.resize(std::clamp<uint64_t>(wanted, known, *file.size));
    hub->api.read(hub->listing, file, known, std::span(start).subspan(known));
  };
  extend(16);
  if (first_number(start) <= kMaxHeaderBytes) extend(8 + first_number(start));
  std::shared_ptr<const RemoteFile> remote = as_remote(hub, file, start);
  read_safetensors(File(name, remote));  // a damaged header must not be kept
  cache.set_head(commit, name,
                 std::string(reinterpret_cast<const char*>(&*file.size), sizeof(uint64_t)) + start);
  return remote;
}

}  // namespace

decltype(Snapshot::remote) open_remote(const std::shared_ptr<HubConnection>& hub,
                                       const HubCache& cache,
                                       const std::vector<std::string>& names) {
  fs::create_directories(cache.snapshot(hub->listing.commit));
  decltype(Snapshot::remote) files;
  for (const std::string& name : names) files[name] = nullptr;
  Meter meter(hub->run, "reading headers", names.size(), "files");
  ThreadPool(kHubConnections).run(names.size(), [&](size_t i, size_t /*worker*/) {
    files.at(names[i]) = open_one(hub, cache, names[i]);
    meter.advance(1);
  });
  return files;
}

}  // namespace bitpress
