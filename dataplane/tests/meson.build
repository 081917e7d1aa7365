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

twins = static_library('twins', apps, 'harness.c', dependencies: checked)
foreach app : ['window', 'join', 'reassembly', 'hold', 'segment']
  program = executable('test-' + app, 'test_' + app + '.c', link_with: twins, dependencies: checked)
  test(app, program, timeout: 300)
endforeach

fuzzed = static_library('fuzzed', apps, c_args: '-fsanitize=fuzzer-no-link', dependencies: checked)
foreach name, code : {'control': 0, 'window': 1, 'join': 2, 'reassembly': 3, 'hold': 4, 'segment': 5}
  program = executable(
    'fuzz-' + name,
    name == 'segment' ? 'fuzz_segment.c' : 'fuzz.c',
    c_args: ['-fsanitize=fuzzer', '-DFUZZ=@0@'.format(code)],
    link_args: '-fsanitize=fuzzer',
    link_with: [fuzzed, twins],
    dependencies: checked,
  )
  test('fuzz-' + name, program, args: ['-seed=1', '-max_total_time=8', '-len_control=0', '-max_len=600'], timeout: 300)
endforeach
