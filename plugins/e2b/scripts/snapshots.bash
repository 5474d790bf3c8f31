# Subcommands for snapshots. They run as root.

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

# drop_inherited ID MARKS SERVICES_DATA OWN_FOLDER removes what a copy must not inherit from its
# original. It prints nothing if that was already done.
drop_inherited() {
	[[ $(cat "$identity" 2>/dev/null) != "$1" ]] || return 0
	reset "$2"
	rm -rf -- "$checkpoint" "$3" "/tmp/$4" "${TMPDIR:-/tmp}/$4" && printf yes
}

record_identity() { mkdir -p "${identity%/*}" && printf %s "$1" >"$identity"; }
