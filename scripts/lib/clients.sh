# shellcheck shell=bash
# Installs Google's clients and the tools that test with them. Each function is quick once it has run.
# shellcheck source=scripts/lib/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

# Each test starts its own server; nothing in the caller's environment may redirect or reconfigure it.
isolate_tests() {
  unset PUBSUB_EMULATOR_HOST BIGQUERY_EMULATOR_HOST "${!SLUICE_@}"
  export no_proxy="127.0.0.1,localhost${no_proxy:+,$no_proxy}"
}

install_python_packages() {
  python -m venv --clear "$root/.venv"
  "$root/.venv/bin/pip" install --quiet --no-compile --no-deps --requirement "$root/requirements.txt"
}

# Puts a Python with the packages of requirements.txt on PATH.
use_python_packages() {
  run_if_changed "$root/requirements.txt" "$root/.venv/requirements.stamp" install_python_packages
  export PATH="$root/.venv/bin:$PATH"
}

# use_node_packages FOLDER: makes FOLDER/node_modules match its lock file.
use_node_packages() {
  run_if_changed "$1/package-lock.json" "$1/node_modules/package-lock.stamp" \
    npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error
}

# Puts Go, a JDK and Maven on PATH. They are large and few tests need them, so they live apart.
use_go_and_java() {
  local prefix="$root/.toolchain-go-java"
  use_environment "$root/tests/clients/environment.yml" "$prefix"
  export PATH="$prefix/bin:$PATH" JAVA_HOME="$prefix/lib/jvm" CGO_ENABLED=0 GOTOOLCHAIN=local
  unset GOROOT
  # This JDK brings its own certificates, but a network with a proxy needs the system's.
  local trusted=/etc/ssl/certs/java/cacerts
  if [[ -f $trusted ]]; then export MAVEN_OPTS="-Djavax.net.ssl.trustStore=$trusted ${MAVEN_OPTS:-}"; fi
}

# Builds fake-gcs-server, and has the `bucket` fixture use it.
use_storage_emulator() {
  local prefix="$root/.toolchain-gcs" pin="$root/tests/clients/storage-emulator.txt"
  use_go_and_java
  run_if_changed "$pin" "$prefix/version.stamp" env GOBIN="$prefix/bin" go install "$(<"$pin")"
  export TEST_STORAGE_EMULATOR="$prefix/bin/fake-gcs-server"
}

# Puts the tools that build and check the packages on PATH.
use_packaging_tools() {
  use_environment "$root/packaging/environment.yml" "$root/.toolchain-package"
  export PATH="$root/.toolchain-package/bin:$PATH"
}

# start_server [PROGRAM]: starts the built server, or PROGRAM, on a temporary folder, for as long as
# the script runs, and sets `port`.
# shellcheck disable=SC2120
start_server() {
  local line
  data=$(mktemp -d)
  mkfifo "$data/log"
  "${1:-$root/build/sluice}" --port 0 --data-dir "$data/sluice" 2>"$data/log" &
  server=$!
  trap 'kill "$server"; wait "$server"; rm -rf "$data"' EXIT

  exec 3<"$data/log"
  until [[ ${line:-} =~ listening\ on\ ([0-9]+) ]]; do
    read -r line <&3
    echo "$line" >&2
  done
  cat <&3 >&2 &
  # shellcheck disable=SC2034
  port=${BASH_REMATCH[1]}
}
