# Does what suites' own scripts do, and prints a line for each probe.
. ../probe.bash

devices() {
  cat <(echo substituted)
  echo piped | cat /dev/stdin
  { echo reopened >/dev/stdout; } | tee /dev/stderr
  head -c 3 /dev/urandom | wc -c
  cat <<<"$(seq 20000)" | wc -l # too long for a pipe, so bash uses a temp file
}

archive() {
  mkdir from to
  install -m 750 /dev/null from/file
  touch -d @1000 from/file
  tar -C from -c . | tar -C to -xp
  cp -a to copy
  stat -c '%a %Y' copy/file
}

processes() {
  sleep 1000 &
  local parent=$BASHPID
  ps -o ppid= -p $! | grep -cw $parent
}

terminal() { script -qec 'test -t 1 && printf terminal' /dev/null; }

terminal-redirect() { script -qec 'printf terminal >/dev/stderr' /dev/null; }

root-owns-system() { stat -c %U /usr/bin/env; }

system-accounts() { id -u daemon; }

sysfs() { cat /sys/class/net/lo/mtu; }

file-mask() { umask; }

shell-limits() { ulimit -Sn; }

text-encoding() { locale charmap; }

for name in devices archive processes terminal terminal-redirect root-owns-system system-accounts sysfs file-mask shell-limits text-encoding; do probe $name; done
