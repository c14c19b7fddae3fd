#ifndef BATON_ENGINE_WEIGHTS_BYTE_READER_H_
#define BATON_ENGINE_WEIGHTS_BYTE_READER_H_

#include <cstdint>
#include <string_view>

namespace baton {

// Reads fields from bytes that may be damaged. A read past the end gives
// nothing or zero, as do all later ones, so that a caller checks once.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, uint64_t offset = 0)
      : rest_(bytes) {
    Take(offset);
  }

  bool overran() const { return overran_; }
  std::string_view rest() const { return rest_; }

  std::string_view Take(uint64_t size) {
    if (size > rest_.size()) {
      overran_ = true;
      return rest_ = {};
    }
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  // A little-endian number of up to eight bytes.
  uint64_t Unsigned(uint64_t size) {
    uint64_t value = 0;
    int shift = 0;
    for (const unsigned char byte : Take(size)) {
      value |= uint64_t{byte} << shift;
      shift += 8;
    }
    return value;
  }

 private:
  std::string_view rest_;
  bool overran_ = false;
};

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_BYTE_READER_H_
