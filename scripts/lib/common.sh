# shellcheck shell=bash
# Sourced by every script: moves to the repository root and names the folders.
set -euo pipefail

caller_dir=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
root=$PWD
export BATON_BUILD_DIR
BATON_BUILD_DIR=$(realpath -m "${BATON_BUILD_DIR:-build}")
# shellcheck disable=SC2034  # Used by the scripts that source this file.
readonly caller_dir root venv=$root/.deps/venv \
  programs=(baton baton-router baton-prefill baton-decode)

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# Prints the comment at the head of the running script.
usage() {
  (cd "$caller_dir" && sed -n '/^# shellcheck/q; 2,$s/^# \?//p' "$0")
}

# BATON_JOBS, or one job for each core as long as each has 2 GiB of memory.
job_count() {
  if [[ -n ${BATON_JOBS:-} ]]; then
    echo "$BATON_JOBS"
    return
  fi
  local kib limit jobs
  kib=$(awk '/^MemAvailable:/ {print $2}' /proc/meminfo)
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < kib)); then
    kib=$((limit / 1024))
  fi
  jobs=$((kib / (2 * 1024 * 1024)))
  ((jobs <= $(nproc))) || jobs=$(nproc)
  echo $((jobs > 0 ? jobs : 1))
}

# The toolkit's installer does not put nvcc on the PATH.
if ! command -v nvcc >/dev/null && [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]]; then
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
fi

# configure FOLDER [cmake arguments]: quiet unless it fails.
configure() {
  local folder=$1 log
  shift
  if ! log=$(cmake -S . -B "$folder" -G Ninja "$@" 2>&1); then
    printf '%s\n' "$log" >&2
    die "cannot configure $folder"
  fi
}

# compile FOLDER [targets]
compile() {
  local folder=$1
  shift
  ninja -C "$folder" -j "$(job_count)" "$@"
}
