pkg_check_modules(KUBE_YAML REQUIRED IMPORTED_TARGET yaml-cpp>=0.7)

baton_library(baton_kube
  SOURCES client.cc config.cc http.cc kubeconfig.cc objects.cc plugin.cc
  DEPS baton_common PkgConfig::CLI_CURL PkgConfig::KUBE_YAML)
target_compile_options(baton_kube PRIVATE -O0)
