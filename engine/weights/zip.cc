#include "engine/weights/zip.h"

#include <algorithm>
#include <cstdint>

#include "common/status.h"
#include "engine/weights/byte_reader.h"

namespace baton {
namespace {

// The signatures of the format's records.
constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";

constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr size_t kMaxCommentBytes = 0xffff;
constexpr uint64_t kZip64ExtraId = 1;
constexpr uint64_t kSeeZip64Extra = 0xffffffff;
constexpr uint64_t kEncryptedFlag = 1;

struct Directory {
  uint64_t entries = 0;
  uint64_t offset = 0;
};

absl::StatusOr<Directory> FindDirectory(std::string_view archive) {
  const size_t tail =
      archive.size() - std::min(archive.size(), kEndBytes + kMaxCommentBytes);
  const size_t found = archive.substr(tail).rfind(kEnd);
  if (found == std::string_view::npos) {
    return DataLoss("truncated: the zip directory at its end is missing");
  }
  const size_t end_at = tail + found;
  Directory directory;
  ByteReader end(archive, end_at + 10);
  directory.entries = end.Unsigned(2);
  end.Take(4);  // The directory's size.
  directory.offset = end.Unsigned(4);
  end.Take(end.Unsigned(2));  // The comment.
  if (end.overran()) return DataLoss("truncated: its last record is cut short");
  if (end_at < kLocatorBytes) return directory;

  ByteReader locator(archive, end_at - kLocatorBytes);
  if (locator.Take(4) != kEnd64Locator) return directory;
  locator.Take(4);  // A disk number.
  ByteReader end64(archive, locator.Unsigned(8));
  const std::string_view signature = end64.Take(4);
  end64.Take(28);  // Its own size, versions, and what concerns disks.
  directory.entries = end64.Unsigned(8);
  end64.Take(8);  // The directory's size.
  directory.offset = end64.Unsigned(8);
  if (signature != kEnd64 || end64.overran()) {
    return DataLoss("its zip64 record is damaged");
  }
  return directory;
}

// Empty if there is none.
std::string_view Zip64Extra(std::string_view extras) {
  for (ByteReader reader(extras); !reader.rest().empty();) {
    const uint64_t id = reader.Unsigned(2);
    const std::string_view extra = reader.Take(reader.Unsigned(2));
    if (id == kZip64ExtraId) return extra;
  }
  return {};
}

// The local header's own sizes may be zero; those of the directory count.
absl::StatusOr<std::string_view> Contents(std::string_view archive,
                                          std::string_view name,
                                          uint64_t offset, uint64_t size) {
  ByteReader local(archive, offset);
  const std::string_view signature = local.Take(4);
  local.Take(22);
  const uint64_t name_bytes = local.Unsigned(2);
  const uint64_t extra_bytes = local.Unsigned(2);
  if (signature != kLocalHeader || local.Take(name_bytes) != name) {
    return DataLoss("{} is not where the zip directory says", name);
  }
  local.Take(extra_bytes);
  const std::string_view contents = local.Take(size);
  if (local.overran()) return DataLoss("{} ends past the file's end", name);
  return contents;
}

// Reads the directory's next entry.
absl::Status AddMember(std::string_view archive, ByteReader& entry,
                       ZipMembers& members) {
  const std::string_view signature = entry.Take(4);
  entry.Take(4);  // Versions.
  const uint64_t flags = entry.Unsigned(2);
  const uint64_t method = entry.Unsigned(2);
  entry.Take(8);  // Time and checksum.
  uint64_t stored_size = entry.Unsigned(4);
  uint64_t size = entry.Unsigned(4);
  const uint64_t name_bytes = entry.Unsigned(2);
  const uint64_t extra_bytes = entry.Unsigned(2);
  const uint64_t comment_bytes = entry.Unsigned(2);
  entry.Take(8);  // Disk number and attributes.
  uint64_t offset = entry.Unsigned(4);
  const std::string_view name = entry.Take(name_bytes);
  ByteReader zip64(Zip64Extra(entry.Take(extra_bytes)));
  entry.Take(comment_bytes);
  for (uint64_t* field : {&size, &stored_size, &offset}) {
    if (*field == kSeeZip64Extra) *field = zip64.Unsigned(8);
  }
  if (signature != kDirectoryEntry || entry.overran() || zip64.overran()) {
    return DataLoss("its zip directory is damaged");
  }
  if (method != 0 || (flags & kEncryptedFlag) != 0) {
    return Unimplemented("{} is {}; only plain members can be mapped", name,
                         method != 0 ? "compressed" : "encrypted");
  }
  if (stored_size != size) return DataLoss("{} has two sizes", name);
  BATON_ASSIGN_OR_RETURN(const std::string_view contents,
                         Contents(archive, name, offset, size));
  if (members.emplace(name, contents).second) return absl::OkStatus();
  return DataLoss("it holds {} twice", name);
}

}  // namespace

absl::StatusOr<ZipMembers> ReadZip(std::string_view archive) {
  if (!archive.starts_with(kLocalHeader)) {
    return DataLoss("it is not a zip archive");
  }
  BATON_ASSIGN_OR_RETURN(const Directory directory, FindDirectory(archive));
  ByteReader entries(archive, directory.offset);
  ZipMembers members;
  for (uint64_t i = 0; i < directory.entries; ++i) {
    BATON_RETURN_IF_ERROR(AddMember(archive, entries, members));
  }
  return members;
}

}  // namespace baton
