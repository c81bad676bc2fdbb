# python/treecore/_utils/cpu_dispatch.py puts this directory first on the package's path where the processor has AVX2.
foreach module : kernel_modules
  py.extension_module(
    fs.name(module),
    generated[module],
    cpp_args: cpp.get_argument_syntax() == 'msvc' ? ['/arch:AVX2'] : ['-mavx2'],
    dependencies: kernel_flags,
    subdir: fs.parent('treecore/avx2' / module),
    install: true,
  )
endforeach
