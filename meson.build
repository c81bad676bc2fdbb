project(
  'treecore', 'cpp',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.13',
  default_options: ['cpp_std=c++17', 'buildtype=release'],
)

py = import('python').find_installation(pure: false)
subdir('treecore')
install_subdir('python/treecore', install_dir: py.get_install_dir())
