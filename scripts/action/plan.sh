# Chooses which baseline action.yml restores, and whether this run may become one.
set -euo pipefail

refuse() {
  echo "::error title=evalgate::$1"
  exit 2
}

# A branch's name can hold no colon, so one key is never the start of another branch's. A cache
# key can hold no comma.
key_of() {
  local branch=${1#refs/heads/}
  echo "evalgate:$GATE_NAME:${branch//,/ }:"
}

[[ $GATE_NAME =~ ^[A-Za-z0-9._-]+$ ]] ||
  refuse "The input name takes letters, digits, dots, dashes and underscores."
[[ $GATE_SHARD =~ ^([0-9]+/[0-9]+|merge)?$ ]] ||
  refuse "The input shard takes I/N, such as 2/4, or merge."
[[ $GATE_TRUST_OLDER =~ ^(true|false)$ ]] ||
  refuse "The input trust-older-baseline takes true or false."

# A checkout from an archive has no history. In a container, another user owns the checkout.
head=$(git -c safe.directory='*' rev-parse HEAD 2> /dev/null) || head=$GITHUB_SHA
role=other
branch=${BASE_BRANCH:-${DEFAULT_BRANCH:-$GITHUB_REF_NAME}}
commit=$BASE_COMMIT

case $GITHUB_EVENT_NAME in
  pull_request)
    role=change
    # What is tested is a merge into the branch's tip, and the event's base commit can be older.
    if [[ $head == "$GITHUB_SHA" ]]; then
      parent=$(git -c safe.directory='*' cat-file commit HEAD 2> /dev/null |
        sed -n '2s/^parent //p') || true
      commit=${parent:-$commit}
    fi
    ;;
  pull_request_target)
    [[ $head != "$GITHUB_SHA" ]] ||
      refuse "Under pull_request_target this checkout is not the pull request. Use pull_request."
    role=change
    ;;
  merge_group)
    role=change
    ;;
  push | schedule | workflow_dispatch)
    read -ra kept <<< "$branch ${GATE_BRANCHES//$'\n'/ }"
    for each in "${kept[@]}"; do
      if [[ $GITHUB_REF == "refs/heads/$each" && $head == "$GITHUB_SHA" ]]; then
        role=baseline
        branch=$each
      fi
    done
    ;;
esac

artifact=$GATE_NAME
if [[ $GATE_SHARD == */* ]]; then
  artifact=$GATE_NAME-shard-${GATE_SHARD%/*}
fi

# Only a restored file is a baseline, never one that was committed or left by an earlier step.
folder=$GITHUB_WORKSPACE/.evalgate-baseline
work=$RUNNER_TEMP/evalgate/$artifact
rm -rf "$folder" "$work"
mkdir -p "$folder" "$work/reports" "$work/shards"
echo '*' > "$folder/.gitignore"

{
  echo "role=$role"
  echo "base-key=$(key_of "$branch")${commit:+$commit:}"
  echo "branch-key=$(key_of "$branch")"
  echo "default-key=$(key_of "${DEFAULT_BRANCH:-$branch}")"
  echo "save-key=$(key_of "$branch")$GITHUB_SHA:$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
  echo "artifact=$artifact"
  echo "reports=$work/reports"
  echo "shards=$work/shards"
} >> "$GITHUB_OUTPUT"
