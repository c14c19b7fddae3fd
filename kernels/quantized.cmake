target_sources(baton_ops PRIVATE host_matrix.cc)
find_package(Threads REQUIRED)
target_link_libraries(baton_ops PUBLIC Threads::Threads)
