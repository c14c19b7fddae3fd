pkg_check_modules(CODECS REQUIRED IMPORTED_TARGET libjpeg libpng libwebp)

# Only the router links it.
baton_library(baton_image
  SOURCES data_url.cc image.cc jpeg.cc metadata.cc placeholders.cc png.cc
          resize.cc webp.cc
  DEPS baton_image_format baton_text)
target_link_libraries(baton_image PRIVATE PkgConfig::CODECS)
# A fused multiply-add could round a filter's weight the other way.
set_source_files_properties(resize.cc PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-O3")
