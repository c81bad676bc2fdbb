# These modules have no vectorized loop, and are built only for the baseline instruction set.
plain_modules = [
  '_core/api/bindings',
  '_core/data/duplicate_rows',
  '_core/explain/permutation_importance',
  '_core/explain/shap_layout',
  '_core/forest/bootstrap',
  '_core/forest/leaf_quantiles',
  '_core/forest/packed_tree',
  '_core/histogram/concurrent_grower',
  '_core/histogram/data_parallel_builder',
  '_core/histogram/data_parallel_grower',
  '_core/predict/bitmask_layout',
  '_core/predict/compact_layout',
  '_core/predict/decision_path',
  '_core/predict/flat_trees',
  '_core/prune/error_based',
  '_core/prune/reduced_error',
  '_core/prune/subtrees',
  '_core/prune/weakest_link',
  '_core/runtime/cpu',
  '_core/runtime/memory',
  '_core/runtime/rational_sum',
  '_core/runtime/thread_pool',
  '_core/tree/builder',
  '_core/tree/validated_tree',
]

# These modules are built again in avx2/ from the same generated C++.
kernel_modules = [
  'cython_api',
  '_core/data/bin_edges',
  '_core/data/binned_matrix',
  '_core/data/feature_matrix',
  '_core/data/rank_matrix',
  '_core/data/sorting',
  '_core/exact/exact_grower',
  '_core/exact/exact_splitter',
  '_core/explain/shap_explainer',
  '_core/forest/forest_grower',
  '_core/histogram/histogram_builder',
  '_core/histogram/histogram_grower',
  '_core/histogram/histogram_splitter',
  '_core/loss/ensemble_updates',
  '_core/loss/gradients',
  '_core/loss/line_search',
  '_core/loss/links',
  '_core/loss/log_link_totals',
  '_core/loss/multinomial',
  '_core/loss/quantiles',
  '_core/loss/ranking',
  '_core/predict/native',
  '_core/predict/output_predictor',
  '_core/predict/predictor',
  '_core/split/exact_search',
  '_core/split/histogram_search',
  '_core/split/multiway_search',
  '_core/split/targets',
]

fs = import('fs')
cpp = meson.get_compiler('cpp')
kernel_flags = declare_dependency(
  # Fused multiply-add would make results depend on the processor. The next two flags change no result:
  # they allow vectorization of loops that contain a select or a square root.
  compile_args: cpp.get_supported_arguments(
    '-ffp-contract=off', '-fno-trapping-math', '-fno-math-errno',
    '-falign-loops=64',  # A short hot loop then fits in one instruction cache line.
    # A typed memoryview takes 208 bytes until it is inlined and optimized away, which exceeds GCC's default limits.
    '--param=large-stack-frame=65536', '--param=large-function-insns=100000', '--param=inline-unit-growth=200',
    '--param=max-inline-insns-single=600',
    '-Wno-stringop-overflow',  # GCC reports the reference counting that borrowed memoryviews never execute.
    '-Wno-unused-function',  # Cython generates unused Python converters for structs.
  ),
  include_directories: ['include', '_core/runtime'],
  dependencies: dependency('threads'),
)

cython = [find_program('cython', version: '>=3.3'), '--cplus', '-3']
directives = 'wraparound=False,cdivision=True,initializedcheck=False,auto_pickle=False'
if get_option('bounds_checks')
  add_project_arguments('-D_GLIBCXX_ASSERTIONS', language: 'cpp')
  directives += ',show_performance_hints=False'
else
  directives += ',boundscheck=False'
endif

utility = custom_target(output: '_cyutility.cpp', command: [cython, '--generate-shared', '@OUTPUT@'])
py.extension_module('_cyutility', utility, subdir: 'treecore', install: true)

generated = {}
foreach module : plain_modules + kernel_modules
  name = fs.name(module)
  source = custom_target(
    input: module + '.pyx',
    output: name + '.cpp',
    depfile: name + '.cpp.dep',
    command: [
      cython, '--depfile', '--shared', 'treecore._cyutility', '-X', directives,
      '-I', meson.project_source_root(), '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  generated += {module: source}
  py.extension_module(name, source, dependencies: kernel_flags, subdir: fs.parent('treecore' / module), install: true)
endforeach

# Cython finds the first copy on sys.path, and the second under get_include() where it cannot see the package.
py.install_sources('cython_api.pxd', subdir: 'treecore')
fs.copyfile('cython_api.pxd', install: true, install_dir: py.get_install_dir() / 'treecore/include/treecore',
            install_tag: 'python-runtime')
install_subdir('include', install_dir: py.get_install_dir() / 'treecore')

if host_machine.cpu_family() == 'x86_64' and get_option('avx2')
  subdir('avx2')
endif
