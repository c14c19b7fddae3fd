// How an exchange's messages get from one CPU process to another.
#ifndef BATON_KERNELS_CPU_COLLECTIVES_CARRIER_H_
#define BATON_KERNELS_CPU_COLLECTIVES_CARRIER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "kernels/collective_ops.h"
#include "kernels/exchange.h"

namespace baton::kernels::cpu {

// For the stream's thread.
class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual std::string_view name() const = 0;
  // Where to write the next message for `rank`.
  virtual std::byte* Outbox(int32_t rank, size_t bytes) = 0;
  // Every rank calls it. Throws std::runtime_error if one does not.
  virtual void Deliver() = 0;
  // What `rank` had written, until the next Outbox or Deliver.
  virtual const std::byte* Inbox(int32_t rank, size_t bytes) = 0;
};

class Stream;

// Null, with the cause in `error`, on every rank or none. Its waits end when
// `stream` fails.
std::unique_ptr<Carrier> ShareMemory(Peers& peers, const LinkOptions& options,
                                     const Stream& stream, std::string& error);

// Sends, and stores or sums what comes back.
void RunExchange(const Exchange& exchange, int32_t rank, Carrier& carrier);

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_COLLECTIVES_CARRIER_H_
