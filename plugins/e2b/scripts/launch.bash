# Executes the command. The request comes on stdin, which envd does not record and which can carry
# any byte: a folder and four counts, then the lists, with NUL after each item.
launch() {
	local nonce=$1 mode=$2 at links settings head wanted variables path held name entry
	set_mark "$3"
	if [[ $mode == terminal ]]; then
		settings=$(stty -g) && stty raw -echo || exit
		export TERM=${TERM:-xterm-256color}
	fi
	write_record ready
	take 5 head
	take "${head[1]}" wanted
	take "${head[2]}" variables
	take "${head[3]}" path
	take "${head[4]}" sbx_argv
	[[ $mode != terminal ]] || stty "$settings" || exit
	[[ $mode != no-input ]] || exec </dev/null

	mapfile -d '' -t held <&5
	exec 5<&-
	for name in "${wanted[@]}"; do
		for entry in "${held[@]}"; do
			[[ $entry != "$name"=* ]] || { sbx_exports+=("$entry") && continue 2; }
		done
		fail "$name: no such secret"
	done
	resolve "${head[0]}" all
	is_folder
	cd -- "$at" 2>/dev/null || fail 'Permission denied'
	unset OLDPWD

	local search=$PATH unusual=()
	for entry in "${sbx_exports[@]}" "${variables[@]}"; do
		[[ $entry != PATH=* ]] || search=${entry#*=}
	done
	for entry in "${variables[@]}"; do
		if exportable "${entry%%=*}"; then sbx_exports+=("$entry"); else unusual+=("$entry"); fi
	done
	sbx_exports+=("PATH=${path[0]}$search")
	# env would take a program with = in its name for one more variable.
	((${#unusual[@]} == 0)) || sbx_argv=("$(type -P env)" -- "${unusual[@]}" "$(type -P nice)" -n0 -- "${sbx_argv[@]}")
	write_record "started $$"
	[[ $4 != merged ]] || exec 2>&1
}

# To mapfile, a count of zero means all.
take() { (($1 == 0)) || mapfile -d '' -t -n "$1" "$2"; }

launch "$@"
set -- "${sbx_argv[@]}"
export -- "${sbx_exports[@]}" 2>/dev/null # bash warns of a locale that is missing
# bash's own messages would give a line of this script, and another path.
if [[ $1 == */* && -e $1 && (-d $1 || ! -x $1) ]]; then
	printf 'sbx: %s: permission denied\n' "$1" >&2
	exit 126
elif ! type -P -- "$1" >/dev/null; then
	printf 'sbx: %s: command not found\n' "$1" >&2
	exit 127
fi
exec -- "$@"
