# Shared by the other scripts. A failure is a line on stderr that ends with a system error
# message, or with one that failure.go knows.
workspace=/workspace
secrets=/dev/shm/sbx-secrets
had_secrets=/dev/shm/sbx-had-secrets # deleted secrets may remain in memory
services=/dev/shm/sbx-services

fail() {
	printf '%s\n' "$1" >&2
	exit 1
}

# set_mark marks this process and its descendants with RLIMIT_LOCKS, which the kernel does not
# enforce but keeps through fork, setsid and exec.
set_mark() { ulimit -Sx "$1" || exit; }

# find_account USER[:GROUP] sets $become to what runs a program as that user, and exports the
# user's variables.
find_account() {
	local name=${1%%:*} groups=--init-groups login uid gid home
	IFS=: read -r login _ uid gid _ home _ <<<"$(getent passwd -- "$name")"
	[[ $login || $name =~ ^[0-9]+$ ]] || fail "$name: no such user"
	[[ $login && $1 != *:* ]] || groups=--clear-groups
	[[ $1 != *:* ]] || gid=${1#*:}
	[[ $gid =~ ^[0-9]*$ ]] || getent group -- "$gid" >/dev/null || fail "$gid: no such group"
	become=(setpriv --reuid "${uid:-$name}" --regid "${gid:-$name}" "$groups" --)
	export HOME=${home:-/} USER=${login:-$name} LOGNAME=${login:-$name}
}

# resolve PATH FOLLOW sets $at to an absolute path with no link in it, whose end
# need not exist. FOLLOW is "all", or "parents" to leave the last element be.
resolve() {
	local rest=$1 element follow
	at=$workspace links=0
	[[ $1 != /* ]] || at=
	while [[ $rest == */ || $rest == */. ]]; do rest=${rest%?}; done
	while [[ $rest ]]; do
		element=${rest%%/*} follow=$2
		if [[ $rest == */* ]]; then rest=${rest#*/} follow=all; else rest=; fi
		step "$element" "$follow"
		[[ $1 == /* || $at/ == "$workspace"/* ]] || fail 'outside the workspace'
	done
	at=${at:-/}
}

step() {
	case $1 in
	'' | .) return ;;
	..) at=${at%/*} && return ;;
	esac
	at+=/$1
	[[ $2 == all && -L $at ]] || return 0
	((++links <= 40)) || fail 'Too many levels of symbolic links'
	local target
	target=$(readlink -n -- "$at" && echo /) || exit
	at=${at%/*}
	[[ $target != /* ]] || at=
	while [[ $target ]]; do
		step "${target%%/*}" all
		target=${target#*/}
	done
}

# exists fails with the system's reason why $at cannot be seen.
exists() { [[ -e $at || -L $at ]] || LC_ALL=C stat -- "$at" >/dev/null || exit; }

is_folder() {
	exists
	[[ -d $at ]] || fail 'Not a directory'
}

# write_record writes a record for watch.go into a command's output, in a single write.
write_record() {
	printf '\377\376\375\374%s%s;' "$nonce" "$1"
	[[ $mode == terminal ]] || printf '\377\376\375\374%s%s;' "$nonce" "$1" >&2
}

# exportable is false for names that bash refuses, or keeps for itself.
exportable() {
	local own='_|BASH(OPTS|PID|_.*)|E?UID|PPID|GROUPS|SHELLOPTS|SHLVL|S?RANDOM|SECONDS|EPOCH(SECONDS|REALTIME)'
	own+='|LINENO|FUNCNAME|HISTCMD|OPTIND|DIRSTACK|PIPESTATUS'
	[[ $1 =~ ^[A-Za-z_][A-Za-z0-9_]*$ && ! $1 =~ ^($own)$ ]]
}
