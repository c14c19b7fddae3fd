// Values as bytes, between processes of one build.
//
// Strings, vectors, optionals, pairs and whatever is trivially copyable just
// work; the last must hold no pointer. Any other type T needs a function
//   template <typename Wire> void Fields(Wire& wire, T& value)
// in its namespace, which calls wire(member, ...).
#ifndef BATON_GROUP_WIRE_H_
#define BATON_GROUP_WIRE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace baton::group {

class Writer {
 public:
  template <typename... T>
  void operator()(const T&... values) {
    (Put(values), ...);
  }
  std::string Finish() && { return std::move(bytes_); }

 private:
  void PutBytes(const void* data, size_t size) {
    if (size > 0) bytes_.append(static_cast<const char*>(data), size);
  }
  template <typename List>
  void PutList(const List& list) {
    Put(uint64_t{list.size()});
    if constexpr (std::is_trivially_copyable_v<typename List::value_type>) {
      PutBytes(list.data(), list.size() * sizeof(list[0]));
    } else {
      for (const auto& item : list) Put(item);
    }
  }

  void Put(const std::string& text) { PutList(text); }
  template <typename T>
  void Put(const std::vector<T>& list) {
    PutList(list);
  }
  template <typename T>
  void Put(const std::optional<T>& value) {
    Put(uint8_t{value.has_value()});
    if (value) Put(*value);
  }
  template <typename A, typename B>
  void Put(const std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <typename T>
  void Put(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      PutBytes(&value, sizeof(value));
    } else {
      Fields(*this, const_cast<T&>(value));  // A writer changes nothing.
    }
  }

  std::string bytes_;
};

// Never reads past its bytes, nor believes a length that they cannot hold.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <typename... T>
  void operator()(T&... values) {
    (Get(values), ...);
  }
  // Whether the bytes were exactly what has been read.
  bool Finish() const { return ok_ && rest_.empty(); }

 private:
  void GetBytes(void* data, size_t size) {
    ok_ = ok_ && size <= rest_.size();
    if (ok_) rest_.remove_prefix(rest_.copy(static_cast<char*>(data), size));
  }
  template <typename List>
  void GetList(List& list) {
    using Item = typename List::value_type;
    uint64_t size = 0;
    Get(size);
    list.clear();
    if constexpr (std::is_trivially_copyable_v<Item>) {
      ok_ = ok_ && size <= rest_.size() / sizeof(Item);
      if (ok_) list.resize(size);
      GetBytes(list.data(), list.size() * sizeof(Item));
    } else {
      while (ok_ && list.size() < size) Get(list.emplace_back());
    }
  }

  void Get(std::string& text) { GetList(text); }
  template <typename T>
  void Get(std::vector<T>& list) {
    GetList(list);
  }
  template <typename T>
  void Get(std::optional<T>& value) {
    uint8_t present = 0;
    Get(present);
    value.reset();
    if (present != 0) Get(value.emplace());
  }
  template <typename A, typename B>
  void Get(std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <typename T>
  void Get(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      GetBytes(&value, sizeof(value));
    } else {
      Fields(*this, value);
    }
  }

  std::string_view rest_;
  bool ok_ = true;
};

template <typename... T>
std::string Encode(const T&... values) {
  Writer writer;
  writer(values...);
  return std::move(writer).Finish();
}

// False if `bytes` are not what Encode made of such values.
template <typename... T>
[[nodiscard]] bool Decode(std::string_view bytes, T&... values) {
  Reader reader(bytes);
  reader(values...);
  return reader.Finish();
}

}  // namespace baton::group

#endif  // BATON_GROUP_WIRE_H_
