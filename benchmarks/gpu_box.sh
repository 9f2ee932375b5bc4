#!/usr/bin/env bash
# Check and time the workbench on a GPU box with no network, from what `make gpu-kit` gathered.
#
#   benchmarks/gpu_box.sh [FOLDER [PART...]]
#
# The parts are selftest, tests, sampler and trl. Each leaves its log in FOLDER, and goes on if another fails.
# Without a GPU it rehearses: on a narrow model, and only collecting the tests.
set -uo pipefail
out=$(realpath -m "${1:-gpu-results}")
parts=" ${*:2} "
cd "$(dirname "$0")/.." || exit
python=$(command -v "${PYTHON:-python3}") || exit
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$out" && : >"$out/summary.txt" || exit

# The box's own packages are left as they are. The checkout comes first: its wheel only gives the metadata.
"$python" -m pip install --quiet --no-index --no-deps --no-compile --target "$scratch/site" .gpu-kit/wheels/*.whl || exit
export PYTHONPATH="$PWD:$scratch/site${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
export HF_HUB_OFFLINE=1 WORKBENCH_CACHE="$scratch/cache" TRL_PYTHON="$python"

# part NAME SECONDS ARGUMENT...: run Python with a time limit, if that part is wanted.
part() {
  local name=$1 limit=$2 started=$SECONDS verdict=passed
  [[ $parts == "  " || $parts == *" $name "* ]] || return 0
  timeout --kill-after 5 "$limit" "$python" "${@:3}" >"$out/$name.log" 2>&1 || verdict="FAILED ($?)"
  echo "$name: $verdict in $((SECONDS - started)) s" | tee -a "$out/summary.txt"
}

if nvidia-smi --list-gpus 2>/dev/null; then
  tests=(-n "$(($(nproc) < 14 ? $(nproc) : 14))" --dist worksteal) workload=reasoning
else
  tests=(--collect-only) workload=gsm8k
fi
inputs=(--model "$scratch/model" --data .gpu-kit/gsm8k.jsonl)

# What is not timed shares the GPU.
"$python" -m benchmarks.gpu_kit model .gpu-kit --to "$scratch/model" &
OMP_NUM_THREADS=1 part selftest 180 -m workbench doctor --selftest &
OMP_NUM_THREADS=1 part tests 180 -m pytest --gpu -q -rfEs --tb=short --durations 10 -p no:cacheprovider "${tests[@]}" tests/gpu
wait
part sampler 90 -m benchmarks.sampler "$out" "${inputs[@]}"
part trl 200 -m benchmarks.versus_trl "$workload" --rounds 2 --json "$out/versus_trl.json" "${inputs[@]}"

[[ -s $out/summary.txt ]] && ! grep -q FAILED "$out/summary.txt"
