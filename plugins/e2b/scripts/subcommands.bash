# Everything but running a command. The arguments are a mark, the name of one of
# these functions, and its own arguments, escaped for printf's %b.
own_path=$PATH
export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
unset TAR_OPTIONS
umask 022

prepare() {
	local tool
	((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) || fail 'bash 4.4: missing from the template'
	for tool in setsid setpriv getent grep find tar; do
		type -P "$tool" >/dev/null || fail "$tool: missing from the template"
	done
	[[ $(tar --version) == *GNU* ]] || fail 'GNU tar: missing from the template'
	id -- "$1" &>/dev/null || fail "$1: no such user"
	[[ ! -L $workspace ]] || fail "$workspace: Not a directory"
	mkdir -p "$workspace" || exit
	# If only one uid is mapped, chown fails and is not needed.
	chown -- "$1:" "$workspace" || [[ $(</proc/self/uid_map) == *' 1' ]]
}

flush() {
	rm -f "$secrets" "$checkpoint" "$services"/*/environment
	sync -f "$workspace"
}

reset() {
	rm -f "$secrets"
	kill_marked "$1"
	rm -rf "$services"
}

# kill_marked kills the processes whose mark matches a pattern, with their
# descendants and sessions. One search can miss a process that forks and exits
# meanwhile, so it takes two empty ones in a row.
kill_marked() {
	local pattern=$1 empty=0 file pid line grown targets parent session
	while ((empty < 2)); do
		targets=() parent=() session=() grown=
		for file in /proc/[0-9]*/stat; do
			pid=${file//[^0-9]/} line=
			read -r -d '' line 2>/dev/null <"$file"
			set -- ${line##*) }
			# A process whose first thread has ended looks dead while others run.
			[[ $line && ($1 != [ZX] || ${18} != 1) ]] && parent[pid]=$2 session[pid]=$4
		done
		for file in $(grep -lsE "^Max file locks +$pattern " /proc/[0-9]*/limits); do
			pid=${file//[^0-9]/}
			[[ ${parent[pid]} ]] && targets[pid]=1 grown=1
		done
		while [[ $grown ]]; do
			grown=
			for pid in "${!parent[@]}"; do
				[[ ! ${targets[pid]} && ${targets[parent[pid]]}${targets[session[pid]]} ]] && targets[pid]=1 grown=1
			done
		done
		((${#targets[@]} == 0)) && ((++empty)) && continue
		((SECONDS < 20)) || fail "processes ${!targets[*]} are still there after being killed"
		empty=0
		kill -KILL "${!targets[@]}" 2>/dev/null
	done
	return 0
}

# signal signals the first of the process groups that exists.
signal() {
	local group
	for group in "${@:2}"; do
		kill -s "$1" -- "-$group" 2>/dev/null && break
	done
	return 0
}

# give_terminal gives a process's controlling terminal to its user. envd's belong to root, and
# only their owner can open them again, as /dev/stderr.
give_terminal() {
	local pid=$1 line
	read -r -d '' line <"/proc/$pid/stat"
	set -- ${line##*) }
	((($5 >> 8 & 0xfff) == 136)) || return 0 # the major number of /dev/pts
	chown -- "$(stat -c %u "/proc/$pid")" "/dev/pts/$(($5 & 0xff | $5 >> 12 & 0xfff00))"
}

set_secrets() {
	admit_secrets "$@"
	scratch=$(mktemp "$secrets.XXXXXXXX") && cat >"$scratch" && mv -fT "$scratch" "$secrets"
}

# admit_secrets checks that secrets of these names can be kept, and notes that there were some.
admit_secrets() {
	local name
	for name; do
		exportable "$name" || fail "$name: not a name that a secret can have here"
	done
	[[ $(stat -f -c %T "${secrets%/*}") == tmpfs ]] || fail "a tmpfs at ${secrets%/*}: missing from the template"
	(($# == 0)) || (umask 077 && : >"$had_secrets") || exit
}

# environment prints the template's PATH, then the secrets.
environment() {
	printf '%s\0' "$own_path"
	[[ ! -f $secrets || -L $secrets ]] || cat "$secrets"
}

# start_interpreter does what the template's start command did, which a boot does
# not repeat. It prints nothing in a template that has no such unit.
start_interpreter() {
	[[ -e /etc/systemd/system/jupyter.service ]] || return 0
	systemctl start jupyter && printf yes
}

# describe NAME ARGUMENT... prints the time, then what find finds. NAME is find's
# directive for a file's name.
describe() {
	printf '%s\0' "${EPOCHREALTIME:-$(date +%s.%N)}"
	find "${@:2}" -ignore_readdir_race -printf "%y %m %s %i %T@ %C@ $1\\0%l\\0"
}

stat_file() {
	resolve "$1" "$2"
	exists
	describe %f "$at" -maxdepth 0
}

read_dir() {
	resolve "$1" all
	is_folder
	describe %f "$at" -mindepth 1 -maxdepth 1
}

# is_direct PATH succeeds if no element is a link. PATH is "./" and a clean relative path.
is_direct() {
	local path=$1
	while [[ $path == */* ]]; do
		[[ ! -L $path ]] || return
		path=${path%/*}
	done
}

# The survey functions take such paths, and skip those that the caller must handle one by one.
survey_folders() {
	local path folders=()
	cd "$workspace" || exit
	for path; do
		[[ -d $path && -r $path && -x $path ]] && is_direct "$path" && folders+=("$path")
	done
	((${#folders[@]} == 0)) || describe '%d%p' "${folders[@]}" -maxdepth 1
}

survey_files() {
	local path files=()
	cd "$workspace" || exit
	for path; do
		[[ -f $path ]] && is_direct "$path" && files+=("$path")
	done
	((${#files[@]} == 0)) || sha256sum --zero -- "${files[@]}" 2>/dev/null
	return 0
}

make_dir() {
	resolve "$1" all
	mkdir -p -- "$at"
}

protect_workspace() { [[ $workspace/ != "${at%/}"/* ]] || fail 'the workspace itself'; }

move() {
	resolve "$2" parents
	protect_workspace
	local to=$at
	resolve "$1" parents
	protect_workspace
	exists
	[[ $to != "$at" ]] || return 0
	[[ $to != "$at"/* ]] || fail 'into itself'
	if [[ -d $at && ! -L $at ]]; then
		[[ ! -L $to && (-d $to || ! -e $to) ]] || fail 'Not a directory'
	elif [[ -d $to && ! -L $to ]]; then
		fail 'Is a directory'
	fi
	mkdir -p -- "${to%/*}/" && mv -fT -- "$at" "$to"
}

# remove MODE PATH... prints a dot for each path that it is done with.
remove() {
	local how=$1 path
	for path in "${@:2}"; do
		if [[ $how == prune ]]; then
			prune "$path"
		else
			resolve "$path" parents
			protect_workspace
			exists
			if [[ $how == tree ]]; then rm -rf -- "$at"; else rm -df -- "$at"; fi
		fi || exit
		printf .
	done
}

prune() {
	local parent=$1
	[[ $1 == /* ]] || parent=$workspace/$1
	while parent=${parent%/*} && [[ $parent ]]; do
		[[ ! -L $parent ]] || return 0
	done
	resolve "$1" parents
	protect_workspace
	if [[ -d $at && ! -L $at ]]; then
		rmdir --ignore-fail-on-non-empty -- "$at"
	elif [[ -e $at || -L $at ]]; then
		rm -f -- "$at"
	fi
}

is_regular() {
	[[ ! -d $at ]] || fail 'Is a directory'
	[[ -f $at ]] || fail 'not a regular file'
}

read_file() {
	resolve "$1" all
	exists
	is_regular
	cat -- "$at"
}

# spool saves all of stdin to an unlinked file, at $spooled. Stdin ends only when the content is
# complete, so an interrupted transfer changes nothing and leaves no file.
spool() {
	local file
	file=$(mktemp -p /var/tmp 2>/dev/null || mktemp) && exec 5>"$file" && rm "$file" && cat >&5 || exit
	spooled=/proc/self/fd/5
}

write_file() {
	local mode=$2
	resolve "$1" all
	if [[ ! -e $at ]]; then
		spool
		mkdir -p -- "${at%/*}/" && scratch=$(mktemp -p "${at%/*}/" .sbx-XXXXXXXX) &&
			cat "$spooled" >"$scratch" && chmod "${mode:-644}" "$scratch" && mv -fT "$scratch" "$at"
		return
	fi
	is_regular
	copy_over if=/dev/null || exit
	spool
	[[ ! $mode || $mode == "$(stat -c %a -- "$at")" ]] || chmod "$mode" "$at" || exit
	# With no mark, it finishes even if the call is cancelled now.
	(set_mark hard && overwrite)
}

copy_over() { dd of="$at" bs=1M conv=notrunc,nocreat status=none iflag=skip_bytes,count_bytes oflag=seek_bytes "$@"; }

# overwrite writes the part beyond the old end first, so that a full disk leaves the old content.
overwrite() {
	local old new
	old=$(stat -c %s -- "$at") && new=$(stat -L -c %s "$spooled") || return
	if ((new > old)) && ! copy_over if="$spooled" skip="$old" seek="$old"; then
		truncate -c -s "$old" -- "$at"
		return 1
	fi
	copy_over if="$spooled" count="$old" && truncate -c -s "$new" -- "$at"
}

download() {
	resolve "$1" all
	[[ $at != / ]] || fail 'the root folder'
	exists
	tar --create --file=- --format=posix --hard-dereference --no-unquote --warning=none --directory="${at%/*}/" --add-file="${at##*/}"
	(($? <= 1)) # 1 is for a file that changed meanwhile
}

# upload takes an archive, then the list of its folders, then that list's length
# in 12 digits. A folder is marked + if it has an entry, and else -.
upload() {
	local length folders folder unlocked=() status
	resolve "$1" all
	mkdir -p -- "$at" || exit
	cd -- "$at" 2>/dev/null || fail 'Permission denied'
	spool
	length=$((10#$(tail -c 12 "$spooled")))
	mapfile -d '' -t folders < <(tail -c $((length + 12)) "$spooled" | head -c "$length")
	for folder in "${folders[@]}"; do
		at=./${folder:1}
		if [[ -L $at ]]; then
			[[ $folder == +* ]] || fail "$at: through a link"
			rm -f "$at" || exit
		elif [[ -d $at && -O $at && ! (-w $at && -x $at) ]]; then
			[[ $folder == +* ]] || unlocked=("$(stat -c %a "$at")" "$at" "${unlocked[@]}")
			chmod u+rwx "$at" || exit
		fi
	done
	tar --extract --file="$spooled" --same-permissions --no-same-owner --delay-directory-restore --warning=none
	status=$?
	set -- "${unlocked[@]}"
	while (($#)); do chmod "$1" "$2"; shift 2; done
	return "$status"
}

# authorities prints the bundle to which envd adds the authority of E2B's proxy.
authorities() {
	local bundle=/etc/ssl/certs/ca-certificates.crt
	[[ ! -f $bundle ]] || cat "$bundle"
}

# as_user USER NAME ARGUMENT... runs another of these functions as that user.
as_user() {
	find_account "$1"
	shift
	exec "${become[@]}" "$BASH" --norc -p -c "$BASH_EXECUTION_STRING" sbx '' "${@//\\/\\\\}"
}

scratch=
trap '[[ ! $scratch ]] || rm -f "$scratch"' EXIT
[[ ! $1 ]] || set_mark "$1"
arguments=()
for argument in "${@:3}"; do
	printf -v argument %b "$argument"
	arguments+=("$argument")
done
"$2" "${arguments[@]}"
