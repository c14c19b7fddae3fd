#include "router/options.h"

#include <set>
#include <string_view>

#include "absl/strings/numbers.h"
#include "common/log_format.h"
#include "common/status.h"

namespace baton::router {
namespace {

constexpr int kMaxPort = 65535;
constexpr double kDay = 86400;

absl::StatusOr<ServiceName> Split(const std::string& address,
                                  std::string_view flag,
                                  std::string_view form) {
  const size_t colon = address.rfind(':');
  ServiceName service{.name = address.substr(0, colon)};
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &service.port) ||
      service.port < 1 || service.port > kMaxPort ||
      address.find_first_of("/ ,") != std::string::npos) {
    return InvalidArgument("{}: '{}' is not {}", flag, address, form);
  }
  return service;
}

}  // namespace

void AddFlags(Flags& flags, Options& options) {
  flags.AddRequired("--model", options.model,
                    "The model's folder, for its tokenizer and chat template");
  flags.Add("--id", options.id, "This router's name in logs and status");
  flags.Add("--served-model-name", options.served_model_name,
            "The name that clients use; by default --model as given");
  flags.Add("--chat-template", options.chat_template,
            "A Jinja file to use instead of the model's own template");
  flags.Add("--host", options.host, "The address to listen on");
  flags.Add("--http-port", options.http_port, 0, kMaxPort, "0 picks one");
  flags.Add("--grpc-port", options.grpc_port, 0, kMaxPort, "0 picks one");
  flags.Add("--probe-port", options.probe_port, 0, kMaxPort,
            "Also serve gRPC health on this port, never with TLS");
  flags.AddList("--prefill", options.prefill, "Prefill workers: HOST:PORT,...");
  flags.AddList("--decode", options.decode, "Decode workers: HOST:PORT,...");
  flags.Add("--prefill-dns", options.prefill_dns,
            "Instead, NAME:PORT: every address of NAME is a prefill worker");
  flags.Add("--decode-dns", options.decode_dns,
            "Instead, NAME:PORT: every address of NAME is a decode worker");
  flags.Add("--dns-interval", options.dns_interval, 0.01, kDay,
            "Seconds between lookups of those names");
  flags.Add("--failover-timeout", options.failover_timeout, 0, kDay,
            "Seconds that a request whose worker has gone waits for another");
  flags.Add("--drain-delay", options.drain_delay, 0, kDay,
            "Seconds to go on serving, unready, after SIGTERM or SIGINT");
  flags.Add("--drain-timeout", options.drain_timeout, 0, kDay,
            "Seconds that requests may go on after that");
  AddFrontEndFlags(flags, options.front_end);
  AddImageFlags(flags, options.images);
  AddLogFormatFlag(flags, options.log_format);
  flags.Add("--supervisor", options.supervisor,
            "Set by `baton up`: where it lists its workers");
  flags.AddList("--http-sockets", options.http_sockets,
                "Set by `baton up`: descriptors to use for --http-port");
  flags.AddList("--grpc-sockets", options.grpc_sockets,
                "Set by `baton up`: descriptors to use for --grpc-port");
  flags.Add("--member-port", options.member_port, 0, kMaxPort,
            "Set by `baton up`: a gRPC port on loopback for this router alone");
}

absl::StatusOr<std::vector<ServiceName>> CheckWorkerFlags(Options& options) {
  std::vector<ServiceName> names;
  std::set<std::string> seen;
  for (const bool prefill : {true, false}) {
    const std::string flag = prefill ? "--prefill" : "--decode";
    std::vector<std::string>& list = prefill ? options.prefill : options.decode;
    std::erase(list, "");  // As a script's empty list expands.
    for (const std::string& address : list) {
      BATON_RETURN_IF_ERROR(Split(address, flag, "HOST:PORT").status());
      if (!seen.insert(address).second) {
        return InvalidArgument("{}: {} is listed twice", flag, address);
      }
    }
    const std::string& dns = prefill ? options.prefill_dns : options.decode_dns;
    if (dns.empty()) continue;
    if (!list.empty() || !options.supervisor.empty()) {
      return InvalidArgument("give {}-dns or {}, not both", flag,
                             list.empty() ? "--supervisor" : flag);
    }
    BATON_ASSIGN_OR_RETURN(ServiceName name,
                           Split(dns, flag + "-dns", "NAME:PORT"));
    name.prefill = prefill;
    names.push_back(std::move(name));
  }
  if (options.decode.empty() && options.decode_dns.empty() &&
      options.supervisor.empty()) {
    return InvalidArgument(
        "--decode needs at least one HOST:PORT, or give --decode-dns");
  }
  return names;
}

}  // namespace baton::router
