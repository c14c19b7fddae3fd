# Writes the source of engine/build_id.h's function. The file changes only when
# the id does, so that running this at every build recompiles nothing.
#   cmake -DROOT=<repository> -DCOMPILERS=<versions> -DOUTPUT=<file> -P <this>
file(GLOB_RECURSE sources ${ROOT}/kernels/*.h ${ROOT}/kernels/*.cc
     ${ROOT}/kernels/*.cu ${ROOT}/kernels/*.cuh ${ROOT}/engine/model/*.cc)
set(digest ${COMPILERS})
foreach(source ${sources})
  file(RELATIVE_PATH name ${ROOT} ${source})
  if(NOT name MATCHES "_test\\.|/tests/|/bench/")
    file(SHA256 ${source} hash)
    string(SHA256 digest "${digest}${hash}")
  endif()
endforeach()
string(SUBSTRING ${digest} 0 12 id)
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT
  "namespace baton { const char* BuildId() { return \"${id}\"; } }\n")
