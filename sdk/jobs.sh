# Jobs for a Runtime that has only Exec, in POSIX sh. The first argument names
# a function. See jobs_shell.go for the caller, and internal/journal for the
# files. A job inherits this shell's variables, so those set on the way to it
# begin with sbx_.
sbx_path=$PATH
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH

# identity PID prints a value that differs for a later process with the same pid.
identity() {
	if [ -d /proc/self ]; then
		read -r stat <"/proc/$1/stat" || return
		read -r boot </proc/sys/kernel/random/boot_id
		set -- ${stat##*) }
		[ "$1" != Z ] && echo "${boot:-unknown} ${20}"
	else
		ps -o lstart= -p "$1" | tr -d ' '
	fi
} 2>/dev/null

alive() {
	[ -f "$1/keeper" ] && read -r pid known <"$1/keeper" && [ "$known" ] && [ "$(identity "$pid")" = "$known" ]
}

# part FILE FROM MOST prints nothing of a file that is gone, or is a pipe.
part() { [ ! -f "$1" ] || tail -c "+$(($2 + 1))" "$1" 2>/dev/null | head -c "$3"; }

# list FOLDER [ID] prints the folder of all jobs, and five fields for each
# job or for the one. NUL ends a field. Whether a job lives is asked first, so
# that one which ends meanwhile is not taken for lost.
list() {
	root=${TMPDIR:-/tmp}/$1
	# Any user may have a job.
	[ -d "$root" ] || { mkdir -p "$root" && chmod 1777 "$root"; } || exit
	cd "$root" || exit
	printf '%s\0' "$PWD"
	for job in ${2:-*}; do
		[ -d "./$job" ] || continue
		if [ ! -s "./$job/exit" ] && alive "./$job"; then state=alive; else state=; fi
		printf '%s\0%s\0' "$job" "$state"
		for note in job exit; do
			[ -f "./$job/$note" ] && read -r line <"./$job/$note" && printf '%s\n' "$line"
			printf '\0'
		done
		[ -z "$2" ] || (cd "./$job" && printf '%s/' *.log)
		printf '\0'
	done
}

# send_signal DIR SIGNAL has the job's keeper send it, which runs as the job's user.
send_signal() { [ ! -p "$1/control" ] || echo "$2" 1<>"$1/control"; }

# start SCRIPT ROOT SURPLUS ID HEAD SECONDS LIMIT SEGMENT KEPT NONCE ARGV...
start() {
	sbx_script=$1 sbx_dir=$2/$4 sbx_head=$5
	(cd "$2" && for job in $3; do rm -rf "./$job"; done) 2>/dev/null
	mkdir -m 755 "$sbx_dir" || exit
	shift 5
	sbx_setsid=$(command -v setsid)
	# What & starts ignores INT and QUIT for good. So the keeper starts in the
	# foreground of a shell that it kills once the job runs.
	PATH=$sbx_path /bin/sh -c '"$@"; exit 1' sbx $sbx_setsid /bin/sh -c "$sbx_script" sbx keep "$sbx_dir" "$sbx_head" "$@" </dev/null >/dev/null
	[ $? -gt 128 ] || { rm -rf "$sbx_dir" && exit 1; }
}

# keep runs the job, and records its output and its end.
keep() {
	sbx_dir=$1 sbx_head=$2 sbx_seconds=$3 sbx_limit=$4 sbx_segment=$5 sbx_kept=$6 sbx_nonce=$7
	shift 7
	sbx_home=$PWD sbx_mask=$(umask) sbx_setsid=$(command -v setsid)
	umask 022
	cd "$sbx_dir" && echo "$$ $(identity $$)" >keeper && printf '%s\n' "$sbx_head" >job && echo 0 0 0 >state &&
		mkfifo -m 600 1 2 turn && mkfifo -m 666 control || exit
	# A pipe that is open both ways lets each end be opened without waiting.
	exec 7<>1 8<>2 3<1 4<2 5>1 6>2 7<>turn 8<>control 2>/dev/null
	echo >&7
	# Closed by exec, since for a function the shell keeps a copy.
	{ exec 5>&- 6>&- && collect 1 <&3; } &
	sbx_helpers=$!
	{ exec 5>&- 6>&- && collect 2 <&4; } &
	sbx_helpers="$sbx_helpers $!"
	{ exec 5>&- 6>&- && deliver_signals <&8; } &
	sbx_delivering=$!

	(
		umask "$sbx_mask"
		PATH=$sbx_path SBX_JOB_MARK=$sbx_nonce exec $sbx_setsid /bin/sh -c '
			echo $$ >pid
			kill -s KILL "$1"
			exec >&5 2>&6 3<&- 4<&- 5>&- 6>&- 7>&- 8>&-
			cd "$2" || exit 126
			unset OLDPWD
			shift 2
			exec "$@"' sbx "$PPID" "$sbx_home" "$@"
	)
	code=$?
	true >over
	exec 5>&- 6>&-
	# A child that holds the output open gets a moment, and then the nonce ends it.
	{
		sleep 0.5 || sleep 1
		printf '\n%s\n' "$sbx_nonce" 1<>1 &
		printf '\n%s\n' "$sbx_nonce" 1<>2
	} &
	sbx_grace=$!
	wait $sbx_helpers
	kill "$sbx_grace"
	echo over >&8
	wait "$sbx_delivering"

	reason=exited
	[ "$code" -le 128 ] || [ "$code" -gt 192 ] || reason=signal
	[ ! -e timeout ] || [ "$code" != 137 ] || code=124 reason=timeout
	[ ! -e output_limit ] || code=1 reason=output_limit
	read -r offset _ <state
	echo "$code $reason $offset $(date +%s)000" >exit.new && mv exit.new exit
	rm -f 1 2 1.chunk 2.chunk turn control
	# Background children must neither block nor die of SIGPIPE.
	cat <&3 >/dev/null &
	cat <&4 >/dev/null &
}

# collect STREAM appends records. The line in the pipe "turn" is a mutex.
collect() {
	export LC_ALL=C
	last=
	while [ -z "$last" ]; do
		dd bs=1048576 count=1 of="$1.chunk" || {
			# With no journal, or no room for it, the job keeps running, and its output is lost.
			[ -e keeper ] || exec cat >/dev/null
			[ ! -e over ] || return
			continue
		}
		length=$(($(wc -c <"$1.chunk")))
		if [ "$length" = 0 ]; then
			return
		elif [ -e over ] && grep -q "$sbx_nonce" "$1.chunk"; then
			last=yes length=$(($(sed "/^$sbx_nonce\$/,\$d" "$1.chunk" | wc -c) - 1))
		fi
		read -r _ <&7
		append "$1"
		echo >&7
	done
}

append() {
	read -r offset segment size <state
	if [ "$sbx_limit" != 0 ] && [ $((offset + length)) -gt "$sbx_limit" ]; then
		length=$((sbx_limit - offset))
		[ -e output_limit ] || { true >output_limit; echo KILL >&8; }
	fi
	[ "$length" -gt 0 ] || return
	if [ "$size" -ge "$sbx_segment" ]; then
		segment=$offset size=0
		printf '%s\n' *.log | sort -rn | tail -n "+$sbx_kept" | xargs rm -f
	fi
	# After a failure, a new segment shows the gap.
	{ echo "$1 $length" && head -c "$length" "$1.chunk"; } >>"$segment.log" || size=$sbx_segment
	# Written in place, which takes no more room.
	printf '%-63s\n' "$((offset + length)) $segment $((size + length + ${#length} + 3))" 1<>state
}

# deliver_signals delivers the signals that come through the pipe "control".
deliver_signals() {
	timer=
	if [ "$sbx_seconds" != 0 ]; then
		{
			trap 'kill $!; exit' TERM
			sleep "$sbx_seconds" &
			wait $! && true >timeout
			echo KILL >&8
		} &
		timer=$!
	fi
	while read -r word && [ "$word" != over ]; do
		read -r leader <pid
		# Once the job has ended, its number may be another's.
		[ ! -e over ] || leader=
		case $word in
		KILL) kill_tree ;;
		HUP | INT | QUIT | TERM | USR1 | USR2) [ -z "$leader" ] || kill -s "$word" -- "-$leader" || kill -s "$word" "$leader" ;;
		esac
	done
	[ -z "$timer" ] || [ -e timeout ] || kill "$timer"
}

# kill_tree kills the job's group and, where /proc shows them, its session, all
# that carry its mark and their descendants, until two searches find none.
kill_tree() {
	[ -z "$leader" ] || kill -s STOP -- "-$leader"
	empty=0 rounds=0
	while [ "$empty" -lt 2 ] && [ $((rounds += 1)) -le 200 ]; do
		victims=" $(grep -l "SBX_JOB_MARK=$sbx_nonce" /proc/[0-9]*/environ | tr -cs 0-9 ' ') " grown=yes
		while [ "$grown" ]; do
			grown=
			for file in /proc/[0-9]*/stat; do
				read -r stat <"$file" || continue
				set -- "${stat%% *}" ${stat##*) }
				case $victims in
				*" $1 "*) continue ;;
				*" $3 "*) ;;
				*) [ "$5" = "${leader:-none}" ] || continue ;;
				esac
				[ "$2" = Z ] || victims="$victims$1 " grown=yes
			done
		done
		set -- $victims
		if [ $# = 0 ]; then empty=$((empty + 1)); else empty=0 && kill -s KILL "$@"; fi
	done
	[ -z "$leader" ] || [ -d /proc/self ] || kill -s KILL -- "-$leader" || kill -s KILL "$leader"
}

"$@"
