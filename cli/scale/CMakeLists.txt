baton_library(baton_scale
  SOURCES cluster.cc commands.cc drain.cc group.cc local.cc orchestrator.cc
          outcome.cc router_view.cc wait.cc
  DEPS baton_cli baton_kube)
target_compile_options(baton_scale PRIVATE -O0)
