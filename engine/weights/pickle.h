// The part of Python's pickle format that a state dict uses, read as data. A
// call is recorded and never made, and nothing is imported.
#ifndef BATON_ENGINE_WEIGHTS_PICKLE_H_
#define BATON_ENGINE_WEIGHTS_PICKLE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

struct PickleValue {
  enum class Kind : uint8_t {
    kNone,
    kInteger,       // `integer`; a bool is 0 or 1.
    kString,        // `text`.
    kGlobal,        // `text` is "module.name".
    kTuple,         // `items`.
    kDict,          // `items` are keys and values in turn. OrderedDict too.
    kCall,          // `items` are a kGlobal and a kTuple of arguments.
    kPersistentId,  // `items` is the id alone.
  };

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  std::string text;
  std::vector<const PickleValue*> items;
};

// Values may be shared, nested to any depth, and cyclic: do not recurse.
struct Pickle {
  const PickleValue* root = nullptr;
  std::vector<std::unique_ptr<PickleValue>> values;
};

// Refuses, by name, any other opcode, and any global but OrderedDict that
// `is_known` rejects. Time and memory are bounded.
absl::StatusOr<Pickle> ReadPickle(std::string_view bytes,
                                  bool (*is_known)(std::string_view global));

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_PICKLE_H_
