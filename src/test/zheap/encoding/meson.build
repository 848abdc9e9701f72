if host_system == 'windows'
  subdir_done()
endif

# Only a build that is meant for testing asks for the sanitizers' libraries.
test_encoding_flags = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']
if not get_option('cassert') or not cc.links('int main(void) { return 0; }',
    args: test_encoding_flags, name: 'sanitizers')
  subdir_done()
endif

executable('test_encoding',
  files(
    '../../../backend/access/zedstore/encoding/zed_bounds.c',
    '../../../backend/access/zedstore/encoding/zed_compress.c',
    '../../../backend/access/zedstore/encoding/zed_decimal.c',
    '../../../backend/access/zedstore/encoding/zed_decode.c',
    '../../../backend/access/zedstore/encoding/zed_encode.c',
    '../../../backend/access/zedstore/encoding/zed_integers.c',
    '../../../common/pg_lzcompress.c',
    '../../../common/pg_prng.c',
    'columns.c',
    'fuzz.c',
    'mock_server.c',
    'round_trip.c',
    'test_encoding.c',
  ),
  generated_headers,
  generated_backend_headers,
  c_args: test_encoding_flags,
  link_args: test_encoding_flags,
  include_directories: postgres_inc,
  link_with: pgport_static,
  dependencies: [os_deps, libintl, zstd],
  kwargs: default_bin_args + {'install': false},
)
