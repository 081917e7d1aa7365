project(
  'sfc-nfp',
  'c',
  meson_version: '>=0.61',
  default_options: ['c_std=c17', 'optimization=2', 'warning_level=2', 'b_lto=true'],
)

add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wvla', '-Wmissing-prototypes', language: 'c')
# Packing a packet's fields into vectors costs the join more than it saves.
add_project_arguments('-fno-tree-vectorize', language: 'c')

# As system headers, DPDK's own are spared this project's warnings.
dpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system')
threads = dependency('threads')
headers = include_directories('src')

# Everything but memory and the hook, which the tests supply themselves.
apps = files(
  'src/control.c',
  'src/datagram.c',
  'src/hold.c',
  'src/host.c',
  'src/join.c',
  'src/join_restore.c',
  'src/join_state.c',
  'src/packet.c',
  'src/reassembly.c',
  'src/segment.c',
  'src/store.c',
  'src/window.c',
)

if get_option('checks')
  subdir('tests')
else
  core = static_library(
    'core',
    apps,
    'src/app.c',
    'src/buffer.c',
    dependencies: dpdk,
    gnu_symbol_visibility: 'hidden',
  )
  # `nodelete`: DPDK unloads its plug-ins at exit, while the worker thread still runs.
  shared_library(
    'sfc_nfp',
    'src/attach.c',
    'src/intake.c',
    link_with: core,
    link_args: '-Wl,-z,nodelete',
    dependencies: [dpdk, threads],
    gnu_symbol_visibility: 'hidden',
  )
  executable(
    'join-bench',
    'bench/join_bench.c',
    link_with: core,
    include_directories: headers,
    dependencies: [dpdk, threads],
  )
endif
