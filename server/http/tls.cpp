#include "server/http/tls.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pyplex/errors.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "server/repository/files.h"

namespace pyplex::server {
namespace {

using base::FileDescriptor;

/// The first byte of a record that holds a handshake.
constexpr char kHandshake = 0x16;
/// How much one call reads or writes before the thread's other connections have their turn.
constexpr std::size_t kMaxBytesAtOnce = std::size_t{1} << 20;

std::string pathOf(const FileDescriptor& file) {
  return "/proc/self/fd/" + std::to_string(file.get());
}

FileDescriptor copyInMemory(const std::string& text) {
  FileDescriptor file(memfd_create("pyplex-tls", MFD_CLOEXEC));
  if (file.get() < 0 || ::write(file.get(), text.data(), text.size()) != std::ssize(text)) {
    throw std::system_error(errno, std::generic_category(), "cannot copy a file for TLS");
  }
  return file;
}

/// Keeps the descriptor's number, and so its path.
void replace(FileDescriptor& old, FileDescriptor fresh) {
  if (old.get() < 0) {
    old = std::move(fresh);
  } else if (dup3(fresh.get(), old.get(), O_CLOEXEC) < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot replace a file for TLS");
  }
}

void require(int result, const std::string& fault) {
  if (result == 1) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  throw Error(reason != nullptr ? fault + " (" + reason + ")" : fault);
}

std::shared_ptr<SSL_CTX> newContext() {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  require(context ? 1 : 0, "cannot start OpenSSL");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  // Otherwise OpenSSL would ask for an encrypted key's password on the terminal.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  // Without one, a client that has a certificate could not resume its session.
  constexpr unsigned char kName[] = "pyplex";
  SSL_CTX_set_session_id_context(context.get(), kName, sizeof kName);
  return context;
}

}  // namespace

TlsSession::TlsSession(SSL_CTX& context, int socket) : ssl_(SSL_new(&context)) {
  if (ssl_ == nullptr || SSL_set_fd(ssl_, socket) != 1) {
    SSL_free(ssl_);
    throw std::bad_alloc();
  }
  SSL_set_accept_state(ssl_);
}

TlsSession::~TlsSession() {
  if (!hasFailed_ && SSL_is_init_finished(ssl_) == 1) SSL_shutdown(ssl_);
  ERR_clear_error();
  SSL_free(ssl_);
}

/// OpenSSL deals in one record of 16 KiB at a time.
template <typename Step>
TlsSession::Result TlsSession::repeat(std::size_t size, Step step) {
  if (hasFailed_) return {Outcome::Closed};
  std::size_t done = 0;
  while (done < std::min(size, kMaxBytesAtOnce)) {
    ERR_clear_error();
    if (std::size_t count = 0; step(done, &count) == 1) {
      done += count;
      continue;
    }
    const int error = SSL_get_error(ssl_, 0);
    hasFailed_ = error == SSL_ERROR_SSL || error == SSL_ERROR_SYSCALL;
    if (done > 0) break;
    return {error == SSL_ERROR_WANT_READ    ? Outcome::WantsRead
            : error == SSL_ERROR_WANT_WRITE ? Outcome::WantsWrite
                                            : Outcome::Closed};
  }
  return {Outcome::Done, done};
}

TlsSession::Result TlsSession::read(std::span<char> room) {
  if (!hasSeenTls_) {
    char first = 0;
    const ssize_t count = recv(SSL_get_fd(ssl_), &first, 1, MSG_PEEK);
    if (count <= 0) return {count < 0 && errno == EAGAIN ? Outcome::WantsRead : Outcome::Closed};
    if (first != kHandshake) return {Outcome::NotTls};
    hasSeenTls_ = true;
  }
  return repeat(room.size(), [&](std::size_t done, std::size_t* count) {
    return SSL_read_ex(ssl_, room.data() + done, room.size() - done, count);
  });
}

TlsSession::Result TlsSession::write(std::string_view bytes) {
  return repeat(bytes.size(), [&](std::size_t done, std::size_t* count) {
    return SSL_write_ex(ssl_, bytes.data() + done, bytes.size() - done, count);
  });
}

TlsCredentials::TlsCredentials(TlsOptions files) : files_(std::move(files)) { reload(); }

void TlsCredentials::reload() {
  std::string text = readText(files_.certificate);
  if (files_.key != files_.certificate) text += "\n" + readText(files_.key);
  FileDescriptor identity = copyInMemory(text);
  std::shared_ptr<SSL_CTX> context = newContext();
  require(SSL_CTX_use_certificate_chain_file(context.get(), pathOf(identity).c_str()),
          files_.certificate + " holds no certificate in PEM form that can be used");
  const std::string wrongKey = files_.key + " does not hold the key of " + files_.certificate +
                               ", in PEM form and with no password";
  require(SSL_CTX_use_PrivateKey_file(context.get(), pathOf(identity).c_str(), SSL_FILETYPE_PEM),
          wrongKey);
  require(SSL_CTX_check_private_key(context.get()), wrongKey);

  FileDescriptor authorities;
  if (!files_.clientAuthorities.empty()) {
    authorities = copyInMemory(readText(files_.clientAuthorities));
    const std::string path = pathOf(authorities);
    require(SSL_CTX_load_verify_locations(context.get(), path.c_str(), nullptr),
            files_.clientAuthorities + " holds no certificate in PEM form");
    SSL_CTX_set_client_CA_list(context.get(), SSL_load_client_CA_file(path.c_str()));
    SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  const std::lock_guard lock(mutex_);
  context_.swap(context);
  replace(identity_, std::move(identity));
  replace(authorities_, std::move(authorities));
}

std::unique_ptr<TlsSession> TlsCredentials::accept(int socket) const {
  const std::lock_guard lock(mutex_);
  return std::make_unique<TlsSession>(*context_, socket);
}

std::string TlsCredentials::identityPath() const {
  const std::lock_guard lock(mutex_);
  return pathOf(identity_);
}

std::string TlsCredentials::authoritiesPath() const {
  const std::lock_guard lock(mutex_);
  return authorities_.get() < 0 ? std::string() : pathOf(authorities_);
}

}  // namespace pyplex::server
