sanitize = [
  '-fsanitize=address,undefined',
  '-fno-sanitize-recover=all',
  '-fsanitize-ignorelist=' + meson.current_source_dir() / 'sanitizer-ignore.txt',
]
checked = declare_dependency(
  compile_args: sanitize,
  link_args: sanitize,
  include_directories: headers,
  dependencies: [dpdk, threads],
)

twins = static_library('twins', apps, 'harness.c', 'script.c', dependencies: checked)
foreach app : ['window', 'join', 'reassembly', 'hold', 'segment']
  program = executable('test-' + app, 'test_' + app + '.c', link_with: twins, dependencies: checked)
  test(app, program, timeout: 300)
endforeach

rings = executable('test-rings', 'test_rings.c', '../src/rings.c', link_with: twins, dependencies: checked)
test('rings', rings, timeout: 300)

fuzzed = static_library('fuzzed', apps, c_args: '-fsanitize=fuzzer-no-link', dependencies: checked)
# Each one's FUZZ, and its runs. A count, unlike a time, checks as much on a busy machine.
targets = {
  'control': [0, 8000],
  'window': [1, 16000],
  'join': [2, 2000],
  'reassembly': [3, 20000],
  'hold': [4, 8000],
  'segment': [5, 20000],
}
foreach name, target : targets
  program = executable(
    'fuzz-' + name,
    name == 'segment' ? 'fuzz_segment.c' : 'fuzz.c',
    c_args: ['-fsanitize=fuzzer', '-DFUZZ=@0@'.format(target[0])],
    link_args: '-fsanitize=fuzzer',
    link_with: [fuzzed, twins],
    dependencies: checked,
  )
  runs = '-runs=@0@'.format(target[1])
  test('fuzz-' + name, program, args: ['-seed=1', runs, '-len_control=0', '-max_len=600'], timeout: 300)
endforeach

# modules/test_NAME.c and modules/fuzz_NAME.c are linked with the module NAME, if there is one.
rig = static_library('rig', shared, 'module_rig.c', dependencies: checked)
fuzzed_rig = static_library(
  'fuzzed_rig',
  shared,
  'module_rig.c',
  c_args: '-fsanitize=fuzzer-no-link',
  dependencies: checked,
)
foreach source : run_command(list, 'tests/modules/*_*.c', check: false).stdout().split()
  name = fs.stem(source).replace('_', '-')
  fuzzer = name.startswith('fuzz-')
  flags = fuzzer ? ['-fsanitize=fuzzer'] : []
  program = executable(
    name,
    '..' / source,
    c_args: flags,
    link_args: flags,
    link_with: fuzzer ? [fuzzed_rig, fuzzed, twins] : [rig, twins],
    include_directories: '.',
    dependencies: [modules.get(name.substring(5), []), checked],
  )
  args = fuzzer ? ['-seed=1', '-runs=2000', '-len_control=0', '-max_len=600'] : []
  test(name, program, args: args, timeout: 300)
endforeach
