// The server's side of TLS, apart from any socket.
#ifndef BATON_COMMON_TLS_H_
#define BATON_COMMON_TLS_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

struct ssl_ctx_st;
struct ssl_st;

namespace baton {

// A certificate chain and its key, which are known to belong together.
struct TlsIdentity {
  std::string chain_pem;
  std::string key_pem;
  std::string leaf_pem;  // The first certificate, as OpenSSL prints it.
  std::shared_ptr<ssl_ctx_st> context;
};

// Errors name the file at fault.
absl::StatusOr<TlsIdentity> LoadTlsIdentity(const std::string& chain_path,
                                            const std::string& key_path);

// One connection. For one thread at a time.
class TlsSession {
 public:
  explicit TlsSession(const TlsIdentity& identity);

  // Whether a client that sends this byte first is speaking TLS.
  static bool Opens(char first) { return first == 0x16; }

  // Appends what can now be read to `plain`. False once the client has ended
  // the session or broken it. It may leave output, such as the handshake's.
  bool Receive(std::string_view bytes, std::string& plain);
  // Only once Receive has given something to read.
  void Send(std::string_view plain);
  void End();
  // What is to be written to the socket.
  std::string TakeOutput();

 private:
  const std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
};

}  // namespace baton

#endif  // BATON_COMMON_TLS_H_
