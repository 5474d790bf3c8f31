# Subcommands for ports, and for services, whose state service.bash writes.

# is_running reads a service's state, and sets $mark and $group.
is_running() {
	local supervisor line
	mark= group=
	read -r mark supervisor group 2>/dev/null <"$1/process" || return
	read -r -d '' line 2>/dev/null <"/proc/$supervisor/stat"
	[[ $line && ${line##*) } != [ZX]* && ! -e $1/exit ]] && grep -qsE "^Max file locks +$mark " "/proc/$supervisor/limits"
}

# list_services prints a name, a revision, an exit code or nothing, and output, for each.
list_services() {
	local state code
	for state in "$services"/*; do
		[[ -s $state/process ]] || continue
		code=
		# One that was killed with its supervisor has left no code.
		is_running "$state" || code=$(cat "$state/exit" 2>/dev/null || echo 137)
		printf '%s\0%s\0%s\0' "${state##*/}" "$(cat "$state/revision" 2>/dev/null)" "$code"
		tr -d '\0' 2>/dev/null <"$state/output"
		printf '\0'
	done
}

# end_service gives a service a few seconds after TERM, and prints its mark.
end_service() {
	local deadline=$((SECONDS + 4))
	if is_running "$1"; then
		kill -TERM -- "-$group" 2>/dev/null || kill -TERM "$group" 2>/dev/null
		while is_running "$1" && ((SECONDS < deadline)); do sleep 0.05; done
	fi
	printf %s "$mark"
}

remove_service() {
	[[ -L $2 ]] || chmod -R u+rwX -- "$2" 2>/dev/null
	rm -rf -- "$1" "$2"
}

# dial prints a + once it is connected, and then joins its input and output to
# the port. bash cannot close one half of a connection, and perl can.
dial() {
	{ exec 3<>"/dev/tcp/127.0.0.1/$1" || exec 3<>"/dev/tcp/::1/$1"; } 2>/dev/null || fail "$1: nothing listens"
	printf +
	setsid sh -c 'cat && perl -e "shutdown STDOUT, 1"' <&0 >&3 2>/dev/null &
	cat <&3
	local status=$?
	kill -KILL -- "$!" "-$!" 2>/dev/null
	return "$status"
}

