# shellcheck shell=bash
# Installs Beam, Spark and their BigQuery connectors. Each function is quick once it has run.
# shellcheck source=scripts/lib/clients.sh
source "$(dirname "${BASH_SOURCE[0]}")/clients.sh"

install_spark() {
  rm -rf "$1"
  pip install --quiet --no-compile --no-deps --target "$1" \
    --requirement "$root/tests/connectors/requirements.txt"
}

# Lets Python import PySpark, with the connector among its jars.
use_spark() {
  local prefix="$root/.toolchain-spark" version=0.42.1
  use_python_packages
  use_go_and_java
  run_if_changed "$root/tests/connectors/requirements.txt" "$prefix/requirements.stamp" \
    install_spark "$prefix"
  if [[ ! -f $prefix/pyspark/jars/spark-3.5-bigquery-$version.jar ]]; then
    rm -f "$prefix"/pyspark/jars/spark-*-bigquery-*.jar
    mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.7.0:copy \
      -Dartifact="com.google.cloud.spark:spark-3.5-bigquery:$version" \
      -DoutputDirectory="$prefix/pyspark/jars"
  fi
  export PYTHONPATH=$prefix SPARK_HOME=$prefix/pyspark
}

# Compiles the Beam pipelines, and lists the jars that they need in target/classpath.
build_beam_pipelines() {
  use_go_and_java
  mvn --file "$root/tests/connectors/beam" --batch-mode --quiet compile dependency:build-classpath
}
