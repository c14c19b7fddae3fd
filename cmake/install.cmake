# What `cmake --install` puts in a prefix, which may then be moved. The
# component "data" is also what scripts/package ships under share/.
include(GNUInstallDirs)

# Libraries that no distribution has go in a folder of Baton's own, where they
# cannot shadow another program's. UCX looks for ../etc and ucx/ beside them.
set(private ${CMAKE_INSTALL_LIBDIR}/baton)
file(RELATIVE_PATH to_private ${CMAKE_INSTALL_FULL_BINDIR}
     ${CMAKE_INSTALL_FULL_LIBDIR}/baton/lib)
set(deps ${BATON_ROOT}/.deps)

# Not install(TARGETS): it pads the built programs' rpath with empty entries,
# which make them load libraries from the current folder. The older kind of
# rpath wins over LD_LIBRARY_PATH, which often leads to another UCX.
foreach(program baton baton-router baton-prefill baton-decode)
  install(PROGRAMS $<TARGET_FILE:${program}> TYPE BIN COMPONENT programs)
  string(CONFIGURE [[
    cmake_path(APPEND CMAKE_INSTALL_PREFIX "@CMAKE_INSTALL_BINDIR@" @program@
               OUTPUT_VARIABLE file)
    set(file "$ENV{DESTDIR}${file}")
    execute_process(COMMAND patchelf --print-rpath "${file}"
                    OUTPUT_VARIABLE built OUTPUT_STRIP_TRAILING_WHITESPACE
                    COMMAND_ERROR_IS_FATAL ANY)
    string(REPLACE ":" ";" built "${built}")
    set(rpath "$ORIGIN/@to_private@")
    # CUDA, and a UCX that BATON_UCX_ROOT named, are used where they are.
    foreach(folder ${built})
      string(FIND "${folder}" "@deps@/" at)
      if(NOT at EQUAL 0 AND IS_ABSOLUTE "${folder}")
        string(APPEND rpath ":${folder}")
      endif()
    endforeach()
    execute_process(COMMAND patchelf --force-rpath --set-rpath "${rpath}"
                    "${file}" COMMAND_ERROR_IS_FATAL ANY)
  ]] code @ONLY)
  install(CODE "${code}" COMPONENT programs)
endforeach()

if(UCX_INCLUDE_DIR STREQUAL "${deps}/ucx/include")
  install(DIRECTORY ${deps}/ucx/lib ${deps}/ucx/etc DESTINATION ${private}
          COMPONENT programs FILES_MATCHING PATTERN *.so.* PATTERN *.conf
          PATTERN cmake EXCLUDE PATTERN pkgconfig EXCLUDE)
  install(FILES ${deps}/ucx/LICENSE DESTINATION ${private}/licenses RENAME ucx
          COMPONENT programs)
endif()
install(DIRECTORY ${deps}/xgrammar/lib ${deps}/xgrammar/licenses
        DESTINATION ${private} COMPONENT programs)

set(data ${CMAKE_INSTALL_DATADIR})
install(DIRECTORY proto DESTINATION ${data}/baton COMPONENT data
        FILES_MATCHING PATTERN *.proto)
install(DIRECTORY deploy docs examples DESTINATION ${data}/baton COMPONENT data
        PATTERN __pycache__ EXCLUDE PATTERN Dockerfile EXCLUDE)
install(FILES LICENSE README.md DESTINATION ${data}/baton COMPONENT data)
install(FILES cli/install/completion.bash RENAME baton
        DESTINATION ${data}/bash-completion/completions COMPONENT data)
install(FILES cli/install/completion.zsh RENAME _baton
        DESTINATION ${data}/zsh/site-functions COMPONENT data)
install(FILES cli/install/completion.fish RENAME baton.fish
        DESTINATION ${data}/fish/vendor_completions.d COMPONENT data)
