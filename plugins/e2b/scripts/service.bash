# Starts a service, and returns once it runs. This runs as a command, so it has the service's
# variables and its own mark. The arguments are the folders for state and data, a revision, and
# the service's argv. Every name starts with sbx_, to avoid the service's variables.
sbx_state=$1 sbx_data=$2 sbx_revision=$3 sbx_path=$PATH
shift 3
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
sbx_setsid=$(type -P setsid)

sbx_collect() {
	cd "$sbx_state" || return
	while dd bs=64K count=1 of=chunk status=none && [[ -s chunk ]]; do
		cat output chunk | tail -c 8192 >next && mv -f next output
	done
}

# sbx_supervise prints a line once the service is about to run.
sbx_supervise() {
	local sbx_self=$BASHPID
	exec 3> >(sbx_collect &>/dev/null)
	local sbx_collector=$! sbx_status sbx_try
	exec 4>&1 &>/dev/null
	(
		echo "$(ulimit -Sx) $sbx_self $BASHPID" >"$sbx_state/process"
		export PATH=$sbx_path SBX_SERVICE_DATA=$sbx_data
		echo started >&4
		exec "$sbx_setsid" -- "$@" >&3 2>&3 3>&- 4>&-
	)
	sbx_status=$?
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
	rm -rf "$sbx_state" && mkdir -p "$sbx_state" "$sbx_data" && printf %s "$sbx_revision" >"$sbx_state/revision" && : >"$sbx_state/output"
) || exit
# With job control, a background job keeps its signals and leaves this group.
read -r sbx_word < <(
	set -m
	sbx_supervise "$@" </dev/null &
)
[[ $sbx_word == started ]]
