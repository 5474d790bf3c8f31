# Starts a service, and returns once it runs. This runs as a command, so it has the service's
# variables and its own mark. The arguments are the folders for state and data, a revision, whether
# to restart it, and the service's argv. Every name starts with sbx_, to avoid the service's variables.
sbx_state=$1 sbx_data=$2 sbx_revision=$3 sbx_restarts=$4 sbx_path=$PATH
shift 4
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
sbx_setsid=$(type -P setsid)

# sbx_collect keeps the end of the output, and a journal: log.N holds what came from offset N on.
sbx_collect() {
	local sbx_start=0 sbx_size sbx_kept=()
	cd "$sbx_state" || return
	while dd bs=64K count=1 of=chunk status=none && [[ -s chunk ]]; do
		cat chunk >>"log.$sbx_start"
		cat output chunk | tail -c 8192 >next && mv -f next output
		sbx_size=$(stat -c %s "log.$sbx_start")
		((sbx_size >= 1 << 20)) || continue
		sbx_kept+=("log.$sbx_start") sbx_start=$((sbx_start + sbx_size))
		((${#sbx_kept[@]} < 4)) || { rm -f "${sbx_kept[0]}" && sbx_kept=("${sbx_kept[@]:1}"); }
	done
}

# sbx_note says which process group a stop must signal.
sbx_note() {
	echo "$(ulimit -Sx) $sbx_self $1" >"$sbx_state/next-process" && mv -f "$sbx_state/next-process" "$sbx_state/process"
}

# sbx_pause succeeds, after a while, if a service that has ended is to start again.
sbx_pause() {
	local sbx_group sbx_pauses=(0.1 0.2 0.4 0.8 1.6 3.2 5 5 5)
	[[ $sbx_restarts == true && $sbx_status != 0 && ! -e $sbx_state/halted ]] || return
	((SECONDS - sbx_began < 10)) || sbx_failures=0
	if ((sbx_failures == ${#sbx_pauses[@]})); then
		echo "sbx: exited with code $sbx_status; after $((sbx_failures + 1)) failures in a row it stays down" >&3
		return 1
	fi
	read -r _ _ sbx_group <"$sbx_state/process" && kill -KILL -- "-$sbx_group"
	sbx_note "$sbx_self"
	echo "sbx: exited with code $sbx_status; restarting in ${sbx_pauses[sbx_failures]}s" >&3
	sleep "${sbx_pauses[sbx_failures++]}"
	[[ ! -e $sbx_state/halted ]]
}

# sbx_supervise prints a line once the service is about to run.
sbx_supervise() {
	local sbx_self=$BASHPID
	exec 3> >(sbx_collect &>/dev/null)
	local sbx_collector=$! sbx_status sbx_try sbx_began sbx_failures=0
	exec 4>&1 &>/dev/null
	while :; do
		sbx_began=$SECONDS
		(
			sbx_note "$BASHPID"
			export PATH=$sbx_path SBX_SERVICE_DATA=$sbx_data
			echo started >&4
			exec "$sbx_setsid" -- "$@" >&3 2>&3 3>&- 4>&-
		)
		sbx_status=$?
		exec 4>/dev/null
		sbx_pause || break
	done
	exec 3>&- 4>&-
	# The collector does not end while a child of the service lives on.
	for ((sbx_try = 0; sbx_try < 50; sbx_try++)); do
		kill -0 "$sbx_collector" || break
		sleep 0.02
	done
	echo "$sbx_status" >"$sbx_state/next-exit" && mv -f "$sbx_state/next-exit" "$sbx_state/exit"
}

(
	umask 077
	rm -rf "$sbx_state" && mkdir -p "$sbx_state" "$sbx_data" && printf %s "$sbx_revision" >"$sbx_state/revision" && : >"$sbx_state/output" &&
		{ printf '%s\0' "$PWD" && env -0 PATH="$sbx_path" SBX_SERVICE_DATA="$sbx_data"; } >"$sbx_state/environment"
) || exit
# With job control, a background job keeps its signals and leaves this group.
read -r sbx_word < <(
	set -m
	sbx_supervise "$@" </dev/null &
)
[[ $sbx_word == started ]]
