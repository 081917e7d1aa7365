project(
  'sfc-nfp',
  'c',
  meson_version: '>=0.62',
  default_options: ['optimization=2', 'warning_level=2', 'b_lto=true'],
)

compiler = meson.get_compiler('c')
if compiler.version().version_compare(compiler.get_id() == 'clang' ? '<22' : '<16')
  error('cc is @0@ @1@, not GCC 16 or later'.format(compiler.get_id(), compiler.version()))
endif

# Debian 12's meson has no c23 among its values of c_std.
add_project_arguments('-std=c23', language: 'c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wvla', '-Wmissing-prototypes', language: 'c')
# Packing a packet's fields into vectors costs the join more than it saves.
add_project_arguments('-fno-tree-vectorize', language: 'c')

# As system headers, DPDK's own are spared this project's warnings.
dpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system')
threads = dependency('threads')
headers = include_directories('src', 'modules/shared')

# Everything but memory, the loader and the hook, which the tests supply themselves.
apps = files(
  'src/alert.c',
  'src/control.c',
  'src/datagram.c',
  'src/gather.c',
  'src/hold.c',
  'src/host.c',
  'src/join.c',
  'src/join_restore.c',
  'src/join_state.c',
  'src/packet.c',
  'src/pass.c',
  'src/pass_ask.c',
  'src/pass_load.c',
  'src/reassembly.c',
  'src/segment.c',
  'src/store.c',
  'src/window.c',
)

# A module is the C files in a folder of modules/. Its file `needs` may name libraries for
# pkg-config; on a host without them it is left out.
fs = import('fs')
list = [find_program('sh'), '-c', 'cd "$0" && ls -d $1 2>/dev/null', meson.current_source_dir()]
shared = files(run_command(list, 'modules/shared/*.c', check: false).stdout().split(), 'src/packet.c')
modules = {}
foreach folder : run_command(list, 'modules/*', check: false).stdout().split()
  needs = []
  complete = fs.name(folder) != 'shared'
  foreach name : fs.exists(folder / 'needs') ? fs.read(folder / 'needs').split() : []
    needs += dependency(name, required: get_option('checks'), include_type: 'system')
    complete = complete and needs[-1].found()
  endforeach
  if complete
    sources = files(run_command(list, folder / '*.c', check: true).stdout().split())
    modules += {
      fs.name(folder): declare_dependency(
        sources: sources,
        include_directories: [headers, include_directories(folder)],
        dependencies: needs,
      ),
    }
  endif
endforeach

if get_option('checks')
  subdir('tests')
else
  core = static_library(
    'core',
    apps,
    'src/app.c',
    'src/buffer.c',
    'src/loader.c',
    dependencies: [dpdk, dependency('dl')],
    gnu_symbol_visibility: 'hidden',
  )
  shared_library(
    'sfc_nfp',
    'src/entry.c',
    dependencies: [dpdk.partial_dependency(compile_args: true, includes: true), dependency('dl')],
  )
  # `nodelete`: DPDK unloads its plug-ins at exit, while the worker thread still runs.
  shared_library(
    'sfc_nfp_host',
    'src/attach.c',
    'src/intake.c',
    'src/rings.c',
    link_with: core,
    link_args: '-Wl,-z,nodelete',
    dependencies: [dpdk, threads],
    gnu_symbol_visibility: 'hidden',
  )
  tools = static_library(
    'tools',
    shared,
    include_directories: headers,
    dependencies: dpdk,
    gnu_symbol_visibility: 'hidden',
  )
  foreach name, module : modules
    shared_library(
      name,
      name_prefix: '',
      link_with: tools,
      dependencies: [module, dpdk],
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
  # bench/NAME_bench.c is linked with the module NAME, if there is one.
  foreach source : run_command(list, 'bench/*_bench.c', check: true).stdout().split()
    name = fs.stem(source).replace('_bench', '')
    executable(
      name + '-bench',
      source,
      link_with: [core, tools],
      include_directories: headers,
      dependencies: [modules.get(name, []), dpdk, threads],
    )
  endforeach
endif
