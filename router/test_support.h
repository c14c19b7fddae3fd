// Shared by the router's tests.
#ifndef BATON_ROUTER_TEST_SUPPORT_H_
#define BATON_ROUTER_TEST_SUPPORT_H_

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <string>

#include "baton/v1/types.pb.h"
#include "common/protocol.h"
#include "common/status.h"

namespace baton::router {

template <typename Message>
Message Proto(const std::string& text) {
  Message message;
  BATON_CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

// Compares a message with one in text format.
template <typename Message>
void ExpectProto(const Message& actual, const std::string& expected) {
  EXPECT_EQ(actual.ShortDebugString(),
            Proto<Message>(expected).ShortDebugString());
}

inline void ExpectError(const absl::Status& status, absl::StatusCode code,
                        const std::string& fragment) {
  EXPECT_EQ(status.code(), code) << status;
  EXPECT_THAT(std::string(status.message()), testing::HasSubstr(fragment));
}

inline void ExpectInvalid(const absl::Status& status,
                          const std::string& fragment) {
  ExpectError(status, absl::StatusCode::kInvalidArgument, fragment);
}

inline v1::WorkerStatus ReadyWorker(const std::string& id,
                                    v1::WorkerRole role) {
  auto status = Proto<v1::WorkerStatus>(R"(
      state: WORKER_STATE_READY incarnation: 1
      model { vocab_size: 300 max_context: 1000000
              default_sampling { temperature: 1 top_p: 1 } })");
  status.set_id(id);
  status.set_role(role);
  status.set_protocol_version(kProtocolVersion);
  return status;
}

}  // namespace baton::router

#endif  // BATON_ROUTER_TEST_SUPPORT_H_
