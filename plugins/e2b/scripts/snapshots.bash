# The errands about snapshots, which run as root.

# This exists while a snapshot is taken. It is in memory, which a snapshot keeps
# and a stop drops, even if sbx never got to remove it.
checkpoint=/run/sbx/checkpoint

identity=/var/lib/sbx/sandbox # E2B's id for the last copy that was made ready

before_snapshot() {
	[[ ! -e $had_secrets ]] || fail 'has held secrets'
	mkdir -p "${checkpoint%/*}" && : >"$checkpoint"
}

after_snapshot() { rm -f "$checkpoint"; }

is_checkpoint() { [[ ! -e $checkpoint ]] || printf yes; }

# disinherit ID MARKS SERVICES_DATA OWN_FOLDER drops what a copy must not have of
# its original. It prints nothing if the copy is already past that.
disinherit() {
	[[ $(cat "$identity" 2>/dev/null) != "$1" ]] || return 0
	reset "$2"
	rm -rf -- "$checkpoint" "$3" "/tmp/$4" "${TMPDIR:-/tmp}/$4" && printf yes
}

record_identity() { mkdir -p "${identity%/*}" && printf %s "$1" >"$identity"; }
