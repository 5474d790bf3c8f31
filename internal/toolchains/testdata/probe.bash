# probe runs the function of that name in a new temp folder, and prints its output as one line.
probe() {
  local dir
  dir=$(mktemp -d)
  (
    set -e -o pipefail
    trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
    cd "$dir"
    "$1"
  ) >"$dir.out" 2>"$dir.err" </dev/null
  if [ $? = 0 ]; then
    echo "$1: $(paste -s -d ' ' "$dir.out")"
  else
    echo "$1: failed: $(paste -s -d ' ' "$dir.err")"
  fi
}

# serve starts a server, and returns once it has logged the first argument.
serve() {
  local line
  mkfifo log
  "${@:2}" 2>log &
  exec 3<log
  while read -r line <&3; do
    echo "$line" >&2
    [[ $line != *"$1"* ]] || return 0
  done
  return 1
}
