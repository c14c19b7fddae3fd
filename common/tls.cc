#include "common/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "common/files.h"
#include "common/status.h"

namespace baton {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

// For TLS 1.2; all of 1.3's are as good.
constexpr char kCiphers[] = "ECDHE+AESGCM:ECDHE+CHACHA20";

// The first error is the nearest to the cause.
std::string TakeError() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

std::string Drain(BIO* memory) {
  std::string bytes(BIO_ctrl_pending(memory), '\0');
  size_t count = 0;
  if (!bytes.empty()) BIO_read_ex(memory, bytes.data(), bytes.size(), &count);
  return bytes;
}

Key ParseKey(const std::string& pem) {
  const Bio input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())),
                  BIO_free);
  // OpenSSL's own callback would ask for a passphrase on the terminal.
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  return {PEM_read_bio_PrivateKey(input.get(), nullptr, no_passphrase, nullptr),
          EVP_PKEY_free};
}

}  // namespace

absl::StatusOr<TlsIdentity> LoadTlsIdentity(const std::string& chain_path,
                                            const std::string& key_path) {
  TlsIdentity identity;
  BATON_ASSIGN_OR_RETURN(identity.chain_pem, ReadTextFile(chain_path));
  BATON_ASSIGN_OR_RETURN(identity.key_pem, ReadTextFile(key_path));
  SSL_CTX* context = SSL_CTX_new(TLS_server_method());
  if (context == nullptr) return Internal("cannot use TLS: {}", TakeError());
  identity.context.reset(context, SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(context, kCiphers);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);

  if (SSL_CTX_use_certificate_chain_file(context, chain_path.c_str()) != 1) {
    return InvalidArgument("{} holds no usable PEM certificate: {}", chain_path,
                           TakeError());
  }
  const X509* leaf = SSL_CTX_get0_certificate(context);
  const Key key = ParseKey(identity.key_pem);
  if (!key) {
    return InvalidArgument("{} holds no unencrypted PEM private key: {}",
                           key_path, TakeError());
  }
  if (X509_check_private_key(leaf, key.get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, key.get()) != 1) {
    return InvalidArgument("{} is not the key of {}: {}", key_path, chain_path,
                           TakeError());
  }
  const Bio printed(BIO_new(BIO_s_mem()), BIO_free);
  BATON_CHECK(PEM_write_bio_X509(printed.get(), leaf) == 1);
  identity.leaf_pem = Drain(printed.get());
  return identity;
}

TlsSession::TlsSession(const TlsIdentity& identity)
    : ssl_(SSL_new(identity.context.get()), SSL_free) {
  BATON_CHECK(ssl_ != nullptr);
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_accept_state(ssl_.get());
}

bool TlsSession::Receive(std::string_view bytes, std::string& plain) {
  ERR_clear_error();  // The queue is the thread's, and so other sessions' too.
  size_t count = 0;
  BIO_write_ex(SSL_get_rbio(ssl_.get()), bytes.data(), bytes.size(), &count);
  char block[SSL3_RT_MAX_PLAIN_LENGTH];
  while (SSL_read_ex(ssl_.get(), block, sizeof(block), &count) == 1) {
    plain.append(block, count);
  }
  return SSL_get_error(ssl_.get(), 0) == SSL_ERROR_WANT_READ;
}

// Memory takes all of it. If the session has broken, Receive reports that.
void TlsSession::Send(std::string_view plain) {
  size_t count = 0;
  SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &count);
}

void TlsSession::End() { SSL_shutdown(ssl_.get()); }

std::string TlsSession::TakeOutput() { return Drain(SSL_get_wbio(ssl_.get())); }

}  // namespace baton
