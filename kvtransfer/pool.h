// Pages, and moving parts of them from a peer's pool to ours.
#ifndef BATON_KVTRANSFER_POOL_H_
#define BATON_KVTRANSFER_POOL_H_

#include <cstdint>
#include <span>

namespace baton::kvtransfer {

// The same bytes of every page: all of it, or a group of layers.
struct Slice {
  int64_t offset = 0;
  int64_t bytes = 0;

  int64_t end() const { return offset + bytes; }
  bool operator==(const Slice&) const = default;
};

// Memory for `pages` pages and then a spare one. No request uses the spare, so
// a link can be tried by reading a peer's into our own.
struct Pool {
  void* base = nullptr;
  int32_t pages = 0;
  int64_t page_bytes = 0;

  int64_t bytes() const { return page_bytes * (pages + int64_t{1}); }

  // Whether a peer's `slice` is one that the device can copy and checksum.
  bool Holds(Slice slice) const {
    return slice.offset >= 0 && slice.bytes > 0 &&
           slice.bytes <= page_bytes - slice.offset && slice.offset % 16 == 0 &&
           slice.bytes % 16 == 0;
  }
};

// Contiguous bytes, as offsets into the peer's memory and ours.
struct ByteRun {
  int64_t source = 0;
  int64_t destination = 0;
  int64_t bytes = 0;

  bool operator==(const ByteRun&) const = default;
};

inline int64_t BytesOf(std::span<const ByteRun> runs) {
  int64_t bytes = 0;
  for (const ByteRun& run : runs) bytes += run.bytes;
  return bytes;
}

// `runs` of the peer's page sources[i] go to our page destinations[i]. Between
// like workers there is one, with the same offset on both sides.
struct Move {
  std::span<const int32_t> sources;
  std::span<const int32_t> destinations;
  std::span<const ByteRun> runs;

  int64_t bytes() const { return BytesOf(runs) * std::ssize(sources); }
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_POOL_H_
