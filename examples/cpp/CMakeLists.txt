# A project of its own: it needs gRPC and Baton's .proto files, nothing else.
cmake_minimum_required(VERSION 3.18)
project(baton_client C CXX)
set(CMAKE_CXX_STANDARD 17)

set(BATON_PROTO_DIR ${CMAKE_CURRENT_SOURCE_DIR}/../../proto CACHE PATH
    "The folder that holds baton/v1/*.proto")

find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(protos ${BATON_PROTO_DIR}/baton/v1/types.proto
           ${BATON_PROTO_DIR}/baton/v1/inference.proto)
set(stubs baton/v1/types.pb.cc baton/v1/inference.pb.cc
          baton/v1/inference.grpc.pb.cc)
add_custom_command(OUTPUT ${stubs} DEPENDS ${protos}
  COMMAND protobuf::protoc -I ${BATON_PROTO_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${protos})

add_executable(client client.cc ${stubs})
target_include_directories(client PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(client PRIVATE protobuf::libprotobuf gRPC::grpc++)
