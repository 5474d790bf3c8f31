# Runs launch.bash, and reports its exit status on its output streams. envd would report it only
# once every background child had closed them.
nonce=$1 mode=$2 mark=$3 account=$4 launcher=$5 output=$6

become=()
[[ ! $account ]] || find_account "$account"
launch=("${become[@]}" "$BASH" --norc -p -c "$launcher" sbx "$nonce" "$mode" "$mark" "$output")

# envd's streams are root's, and only their owner can open them again, as /dev/stderr.
if ((EUID == 0)); then
	[[ ! $account ]] || chown -- "${become[2]}" /proc/$$/fd/{0,1,2} 2>/dev/null # the uid
elif [[ $mode != terminal ]]; then
	exec < <(exec cat 2>/dev/null) > >(exec cat 2>/dev/null) 2> >(exec cat >&2 2>/dev/null)
fi

# Opened here, since another user could not.
if [[ -f $secrets && ! -L $secrets ]]; then exec 5<"$secrets"; else exec 5</dev/null; fi
exec 3>&1 4>&2

if [[ $mode == terminal ]]; then
	# The command shares this process's terminal and group, and so its signals.
	trap : HUP INT QUIT TERM USR1 USR2
	exec 2>/dev/null
	("${launch[@]}" 2>&4 3>&- 4>&-)
	status=$?
	if ((status > 128 && status <= 192)); then write_record "signal $((status - 128))"; else write_record "exit $status"; fi
	# When this process ends, the kernel hangs up on the foreground group, and so on a script's tee.
	# It ends from a job that has taken the foreground. bash finds the terminal by stderr.
	exec 2>&4
	set -m
	(kill -KILL $$)
	exit
else
	# A shell cannot tell exit 137 from SIGKILL. After a signal, setsid prints a message and exits
	# with the raw status.
	message=$(setsid --fork --wait /bin/sh -c 'exec "$@" 2>&4 4>&-' sbx "${launch[@]}" 2>&1 >&3 3>&-)
	status=$?
	if [[ $message ]]; then write_record "signal $((status & 127))"; else write_record "exit $status"; fi
fi
