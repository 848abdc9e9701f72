backend_sources += files(
  'zed_bounds.c',
  'zed_compress.c',
  'zed_decimal.c',
  'zed_decode.c',
  'zed_encode.c',
  'zed_integers.c',
)
