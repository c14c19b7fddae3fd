// Streams an answer from Baton over gRPC.
#include <grpcpp/create_channel.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string>

#include "baton/v1/inference.grpc.pb.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: client HOST:PORT PROMPT\n";
    return 1;
  }
  baton::v1::GenerateRequest request;
  baton::v1::ChatMessage& message = *request.mutable_chat()->add_messages();
  message.set_role("user");
  message.set_content(argv[2]);
  request.set_max_tokens(256);
  request.set_temperature(0);

  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::minutes(5));
  if (const char* key = std::getenv("BATON_API_KEY")) {
    context.AddMetadata("authorization", std::string("Bearer ") + key);
  }

  const auto stub = baton::v1::Inference::NewStub(
      grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials()));
  const auto stream = stub->Generate(&context, request);
  for (baton::v1::GenerateResponse response; stream->Read(&response);) {
    std::cout << response.text() << std::flush;
  }
  if (const grpc::Status status = stream->Finish(); !status.ok()) {
    std::cerr << status.error_message() << '\n';
    return 1;
  }
  std::cout << '\n';
  return 0;
}
