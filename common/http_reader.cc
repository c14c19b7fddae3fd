#include "common/http_reader.h"

#include <fmt/core.h>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"

namespace baton {
namespace {

namespace http = boost::beast::http;

HttpReader::Fault FaultOf(const boost::system::error_code& error,
                          const HttpLimits& limits) {
  if (error == http::error::body_limit) {
    return {413, fmt::format("the request body is larger than {} bytes",
                             limits.body_bytes)};
  }
  if (error == http::error::header_limit) {
    return {431, fmt::format("the request headers are larger than {} bytes",
                             limits.header_bytes)};
  }
  return {400, "malformed HTTP: " + error.message()};
}

}  // namespace

std::string_view HttpReason(int status) {
  const auto reason = http::obsolete_reason(http::int_to_status(status));
  return {reason.data(), reason.size()};
}

struct HttpReader::Parser {
  boost::beast::flat_buffer input;
  std::optional<http::request_parser<http::string_body>> request;
};

HttpReader::HttpReader(const HttpLimits& limits)
    : limits_(limits), parser_(std::make_unique<Parser>()) {
  Reset();
}

HttpReader::~HttpReader() = default;

void HttpReader::Append(std::string_view bytes) {
  boost::beast::flat_buffer& input = parser_->input;
  input.commit(boost::asio::buffer_copy(
      input.prepare(bytes.size()),
      boost::asio::buffer(bytes.data(), bytes.size())));
}

size_t HttpReader::buffered() const { return parser_->input.size(); }

void HttpReader::DiscardBuffered() { parser_->input.clear(); }

void HttpReader::Reset() {
  auto& parser = parser_->request.emplace();
  parser.header_limit(static_cast<uint32_t>(limits_.header_bytes));
  parser.body_limit(limits_.body_bytes);
  request_ = {};
  manner_ = {};
}

bool HttpReader::begun() const { return parser_->request->got_some(); }

std::string HttpReader::path() const {
  const auto target = parser_->request->get().target();
  return std::string(target.substr(0, target.find('?')));
}

HttpReader::Step HttpReader::Advance() {
  boost::beast::flat_buffer& input = parser_->input;
  auto& parser = *parser_->request;
  while (!parser.is_done()) {
    if (input.size() == 0) return Step::kNeedMore;
    // Some clients end a body with a line break that they do not count.
    const char first = *static_cast<const char*>(input.data().data());
    if (!begun() && (first == '\r' || first == '\n')) {
      input.consume(1);
      continue;
    }
    const bool had_head = parser.is_header_done();
    boost::system::error_code error;
    input.consume(parser.put(input.data(), error));
    if (error == http::error::need_more) return Step::kNeedMore;
    if (error) {
      fault_ = FaultOf(error, limits_);
      return Step::kMalformed;
    }
    if (!had_head && parser.is_header_done()) {
      TakeHead();
      return Step::kHead;
    }
  }
  request_.body = std::move(parser.get().body());
  return Step::kDone;
}

void HttpReader::TakeHead() {
  const auto& head = parser_->request->get();
  manner_ = {.keep_alive = head.keep_alive(),
             .chunked = head.version() >= 11,
             .head_only = head.method() == http::verb::head,
             .awaits_continue = !parser_->request->is_done() &&
                                boost::beast::iequals(head[http::field::expect],
                                                      "100-continue")};
  request_ = {.method = std::string(head.method_string()), .path = path()};
  for (const auto& field : head) {
    request_.headers.emplace_back(
        absl::AsciiStrToLower(std::string(field.name_string())),
        std::string(field.value()));
  }
}

}  // namespace baton
