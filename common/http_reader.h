// Turns the bytes of one HTTP/1.1 connection into requests. Only its source
// sees Beast, which is slow to compile.
#ifndef BATON_COMMON_HTTP_READER_H_
#define BATON_COMMON_HTTP_READER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "common/http_server.h"

namespace baton {

// Such as "Not Found".
std::string_view HttpReason(int status);

// For one thread at a time.
class HttpReader {
 public:
  enum class Step : uint8_t { kNeedMore, kHead, kDone, kMalformed };

  // How a request wants to be answered.
  struct Manner {
    bool keep_alive = false;
    bool chunked = false;
    bool head_only = false;
    bool awaits_continue = false;  // Before it sends its body.
  };

  struct Fault {
    int status = 400;
    std::string message;
  };

  explicit HttpReader(const HttpLimits& limits);
  ~HttpReader();

  void Append(std::string_view bytes);
  // Bytes that Advance has yet to take.
  size_t buffered() const;
  void DiscardBuffered();

  // Reads on in the present request. Each gives kHead once, and then kDone.
  Step Advance();
  // Moves on to the next request.
  void Reset();

  // Whether any of the present request has been seen.
  bool begun() const;
  // Empty until the first line has been read.
  std::string path() const;
  // From kHead on. The body is there from kDone on.
  HttpMessage& request() { return request_; }
  const Manner& manner() const { return manner_; }
  // After kMalformed.
  const Fault& fault() const { return fault_; }

 private:
  struct Parser;

  void TakeHead();

  const HttpLimits limits_;
  const std::unique_ptr<Parser> parser_;
  HttpMessage request_;
  Manner manner_;
  Fault fault_;
};

}  // namespace baton

#endif  // BATON_COMMON_HTTP_READER_H_
