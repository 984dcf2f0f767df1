#!/usr/bin/env bash
# The main job on a small real model.
set -euo pipefail

bitpress=build/bin/bitpress
out=build/demo/model-w4

show() {
  printf '\n$ bitpress %s\n' "$*"
  "$bitpress" "$@"
}

model=HuggingFaceTB/SmolLM2-135M-Instruct
echo "Fetching $model, unless it is cached"
if ! "$bitpress" inspect "$model" >/dev/null; then
  model=distilbert/distilgpt2
  echo "Using $model instead"
fi

show quantize "$model" -o "$out" --overwrite
show verify "$out" --against "$model"
show generate "$out" --prompt "The capital of France is" --max-tokens 24
show eval "$out" --against "$model" --context 256 --max-tokens 4096 --report build/demo/report.html
