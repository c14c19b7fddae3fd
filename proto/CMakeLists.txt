# baton_proto(file [DEPS targets...]) makes baton_proto_<file>, whose headers
# are included as "baton/v1/<file>.pb.h" and "baton/v1/<file>.grpc.pb.h".
function(baton_proto file)
  cmake_parse_arguments(ARG "" "" "DEPS" ${ARGN})
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/baton/v1/${file}.proto)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/baton/v1/${file})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}
            --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
            --grpc_out=${CMAKE_CURRENT_BINARY_DIR}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${source}
    DEPENDS ${source})
  add_library(baton_proto_${file} STATIC ${stem}.pb.cc ${stem}.grpc.pb.cc)
  target_include_directories(baton_proto_${file}
    SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(baton_proto_${file}
    PUBLIC protobuf::libprotobuf PkgConfig::GRPC ${ARG_DEPS})
endfunction()

baton_proto(types)
baton_proto(inference DEPS baton_proto_types)
baton_proto(admin DEPS baton_proto_types)
baton_proto(worker DEPS baton_proto_types)
baton_proto(transfer DEPS baton_proto_types)
