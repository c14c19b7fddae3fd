// What limits the tokens that a request may sample.
#ifndef BATON_COMMON_CONSTRAINT_H_
#define BATON_COMMON_CONSTRAINT_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"

namespace baton {

// It follows one request's output, and is used by one thread at a time. What it
// allows depends on that output alone, so any worker can take over.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Goes past `token`. False, with nothing changed, if the output cannot go on
  // after it: it is not allowed, or is a stop token.
  virtual bool Advance(int32_t token) = 0;
  // Takes back the last so many tokens.
  virtual void Retreat(int32_t tokens) = 0;
  // Sets bit t % 32 of mask[t / 32] to whether token t may come next. An error,
  // such as that none may, ends the request.
  virtual absl::Status FillMask(std::span<uint32_t> mask) = 0;
};

}  // namespace baton

#endif  // BATON_COMMON_CONSTRAINT_H_
