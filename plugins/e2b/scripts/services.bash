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
		: >"$1/halted"
		kill -TERM -- "-$group" 2>/dev/null || kill -TERM "$group" 2>/dev/null
		while is_running "$1" && ((SECONDS < deadline)); do sleep 0.05; done
	fi
	printf %s "$mark"
}

# read_service prints the offset at which the next part of a service's journal starts, a NUL, and
# that part. It starts at the offset given, unless that has been dropped.
read_service() {
	local start size
	cd -- "$1" 2>/dev/null || return 0
	for start in $(compgen -G 'log.*' | cut -c5- | sort -n); do
		size=$(stat -c %s "log.$start" 2>/dev/null) && ((start + size > $2)) && exec 3<"log.$start" || continue
		printf '%s\0' "$((start > $2 ? start : $2))"
		tail -c "+$((start > $2 ? 1 : $2 - start + 1))" <&3
		return
	done
}

# service_environment prints a service's folder and its variables, or nothing.
service_environment() { [[ ! -f $1/environment ]] || cat "$1/environment"; }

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

