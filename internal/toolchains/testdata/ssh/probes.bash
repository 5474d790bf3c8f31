# Does what test suites do with OpenSSH, against a server of their own, and prints a line for each probe.
. ../probe.bash

key() { ssh-keygen -q -t ed25519 -N '' -C probes -f key; }

server() {
  key
  serve listening "$(command -v sshd)" -D -e -f /dev/null -h "$PWD/key" -o "ListenAddress=127.0.0.1:$1" \
    -o "AuthorizedKeysFile=$PWD/key.pub" -o StrictModes=no -o PidFile=none -o Subsystem='sftp internal-sftp'
  options=(-i key -o "Port=$1" -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=known)
}

ssh-settings() { ssh -G example.com | grep '^hostname '; }

ssh-command() {
  server 2201
  ssh "${options[@]}" 127.0.0.1 'echo ${SSH_CONNECTION%% *}'
  scp "${options[@]}" key.pub "127.0.0.1:$PWD/copy"
  cmp key.pub copy
}

ssh-terminal() {
  server 2202
  ssh "${options[@]}" -tt 127.0.0.1 'test -t 0 && printf terminal'
}

ssh-known-hosts() {
  server 2203
  ssh -i key -p 2203 -o BatchMode=yes -o StrictHostKeyChecking=accept-new 127.0.0.1 true
  wc -l <~/.ssh/known_hosts
}

ssh-agent() {
  key
  command ssh-agent sh -c 'ssh-add -q key && ssh-add -l' | cut -d ' ' -f 3-
}

for name in ssh-settings ssh-command ssh-terminal ssh-known-hosts ssh-agent; do probe $name; done
