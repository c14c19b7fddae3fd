# What `cmake --install` puts in a prefix, which may then be moved. The
# component "data" is also what scripts/package ships under share/.
include(GNUInstallDirs)

# Libraries that no distribution has go in a folder of Baton's own, where they
# cannot shadow another program's. UCX looks for ../etc and ucx/ beside them.
set(private ${CMAKE_INSTALL_LIBDIR}/baton)
file(RELATIVE_PATH to_private ${CMAKE_INSTALL_FULL_BINDIR}
     ${CMAKE_INSTALL_FULL_LIBDIR}/baton/lib)
foreach(program baton baton-router baton-prefill baton-decode)
  # The link path finds a UCX that BATON_UCX_ROOT named, where it is.
  set_target_properties(${program} PROPERTIES
    INSTALL_RPATH "$ORIGIN/${to_private}" INSTALL_RPATH_USE_LINK_PATH ON)
  # The older kind of rpath wins over LD_LIBRARY_PATH, which on GPU machines
  # often leads to another UCX.
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS ${program} COMPONENT programs)
endforeach()

set(deps ${BATON_ROOT}/.deps)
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
