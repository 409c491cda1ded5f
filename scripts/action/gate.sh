# Runs evalgate for action.yml, and exits as it does.
set -euo pipefail
shopt -s nullglob

baseline=$GITHUB_WORKSPACE/.evalgate-baseline/report.json

say() {
  echo "::$1 title=evalgate::$2"
  printf '\n%s\n' "$2" >> "$GITHUB_STEP_SUMMARY"
}

finish() {
  echo "exit-code=$1" >> "$GITHUB_OUTPUT"
  exit "$1"
}

# Whether a report is a whole account of its commit. A miss outranks an outage in the exit code.
is_whole() {
  python -I - "$1" << 'PYTHON'
import json, sys

report = json.load(open(sys.argv[1], "rb"))
cases = (case for suite in report["suites"] for case in suite["cases"])
undecided = any(case["status"] == "undecided" and case["blocking"] for case in cases)
sys.exit(bool(report["errors"]) or undecided)
PYTHON
}

# Whether a case missed that is not marked as a known failure.
rests_on_baseline() {
  python -I - "$1" << 'PYTHON'
import json, sys

report = json.load(open(sys.argv[1], "rb"))
cases = (case for suite in report["suites"] for case in suite["cases"])
sys.exit(all(case["status"] == "passed" or "knownFailure" in case for case in cases))
PYTHON
}

if [[ $GATE_SHARD == merge ]]; then
  shards=("$GATE_SHARDS"/*.json)
  if [[ ${#shards[@]} == 0 ]]; then
    say error "No shard uploaded a report. The shards' jobs come first, with the same input name."
    finish 2
  fi
  set -- merge "${shards[@]}"
else
  set -- run
  if [[ $GATE_ROLE == baseline && -n $GATE_REPEATS ]]; then
    export EVALGATE_REPEATS=$GATE_REPEATS
  fi
fi

if [[ $GATE_SHARD == */* ]]; then
  set -- "$@" --shard "$GATE_SHARD" --json "$GATE_REPORTS/shard-${GATE_SHARD%/*}.json"
else
  set -- "$@" --json "$GATE_REPORTS/evals.json" --junit "$GATE_REPORTS/junit.xml" \
    --markdown "$GATE_REPORTS/summary.md" --html "$GATE_REPORTS/evals.html"
fi

# As variables, these are accepted with no baseline too.
if [[ -n $GATE_REGRESSION ]]; then
  export EVALGATE_REGRESSION=$GATE_REGRESSION
fi
if [[ $GATE_ROLE == baseline ]]; then
  export EVALGATE_ALLOW_REMOVED=true # The pull request's gate has already asked.
fi

[[ -f $baseline ]] || GATE_FOUND_KEY=
older=
if [[ $GATE_ROLE == change && -n $GATE_FOUND_KEY && $GATE_FOUND_KEY != "$GATE_BASE_KEY"* ]]; then
  IFS=: read -r _ _ _ wanted _ <<< "$GATE_BASE_KEY"
  IFS=: read -r _ _ _ older _ <<< "$GATE_FOUND_KEY"
  say warning "The base commit $wanted has no baseline, so this is compared with $older."
fi
if [[ -n $GATE_FOUND_KEY ]]; then
  set -- "$@" --baseline "$baseline"
else
  say notice "There is no baseline yet, so no earlier failure is excused."
fi

words=$GATE_REPORTS/../arguments
if ! python -I -c '
import os, shlex, sys
words = shlex.split(os.environ["GATE_ARGS"])
sys.stdout.buffer.write(b"".join(os.fsencode(word) + b"\0" for word in words))
' > "$words" 2> /dev/null; then
  say error "The input args cannot be split into words. Close each quote."
  finish 2
fi
while IFS= read -r -d '' word; do
  set -- "$@" "$word"
done < "$words"

code=0
evalgate "$@" || code=$?

if [[ $code == 0 && -n $older && $GATE_TRUST_OLDER == false && $GATE_SHARD != */* ]] &&
  rests_on_baseline "$GATE_REPORTS/evals.json"; then
  say error "Only that older baseline excuses this run's misses, and $wanted may have fixed them. \
Run this job again once $wanted has a baseline."
  code=3
fi

if [[ $GATE_ROLE == baseline && $GATE_SHARD != */* ]]; then
  if [[ $code -le 1 ]] && is_whole "$GATE_REPORTS/evals.json"; then
    cp "$GATE_REPORTS/evals.json" "$baseline"
    echo "save=true" >> "$GITHUB_OUTPUT"
  else
    say warning "This run did not decide every case, so the last baseline stays."
  fi
fi
finish "$code"
