# shellcheck shell=bash
# Sourced by every script: installs environment.yml into .toolchain/ and puts it on PATH.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
toolchain="$root/.toolchain"
if [[ -d $toolchain ]]; then toolchain=$(cd "$toolchain" && pwd -P); fi

# run_if_changed FILE STAMP COMMAND...: runs COMMAND unless it has succeeded for this FILE's content.
run_if_changed() {
  local file=$1 stamp=$2
  shift 2
  if cmp -s "$file" "$stamp"; then return; fi
  "$@" >&2
  cp "$file" "$stamp"
}

# install_environment FILE PREFIX: makes the conda environment at PREFIX match FILE.
install_environment() {
  local file=$1 prefix=$2 conda
  if ! conda=$(type -P micromamba || type -P mamba || type -P conda); then
    conda=${MAMBA_EXE:-${CONDA_EXE:-}}
  fi
  if [[ -z $conda ]]; then
    echo "Sluice needs micromamba, mamba or conda. To get one: bash <(curl -L micro.mamba.pm/install.sh)"
    exit 1
  fi
  echo "Installing ${file#"$root"/} into $prefix"
  rm -rf "$prefix"
  "$conda" env create --yes --quiet --prefix "$prefix" --file "$file"
}

# use_environment FILE PREFIX: the same, unless it already matches.
use_environment() {
  run_if_changed "$1" "$2/environment.stamp" install_environment "$1" "$2"
}

use_environment "$root/environment.yml" "$toolchain"

export PATH="$toolchain/bin:$PATH"
export CCACHE_BASEDIR="$root"

if [[ ! -f $toolchain/include/duckdb.h ]]; then "$root/scripts/lib/duckdb-header" "$toolchain/include"; fi

# configure DIR [CMAKE_OPTION...]: the prefix path keeps CMake away from the system's libraries.
configure() {
  local dir=$1
  shift
  if [[ -f $dir/build.ninja ]]; then return; fi
  CXX="$toolchain/bin/c++" CC="$toolchain/bin/cc" cmake -S "$root" -B "$dir" -G Ninja \
    --log-level=WARNING -DCMAKE_PREFIX_PATH="$toolchain" "$@"
}
