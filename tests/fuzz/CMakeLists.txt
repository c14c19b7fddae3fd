if(NOT BATON_TESTS)
  return()
endif()

baton_program(fuzz
  SOURCES image.cc main.cc mutation.cc reply.cc safetensors.cc template.cc
          tokenizer.cc
  DEPS baton_engine_plan baton_image baton_text)
target_compile_options(fuzz PRIVATE -O0)
set_target_properties(fuzz PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)

foreach(target image prompt reply safetensors template tiktoken tokenizer)
  add_test(NAME fuzz_${target} COMMAND fuzz ${target}
           WORKING_DIRECTORY ${BATON_ROOT})
  set_tests_properties(fuzz_${target} PROPERTIES TIMEOUT 300)
endforeach()
