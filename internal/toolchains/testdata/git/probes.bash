# Does what test suites do with git, and prints a line for each probe.
. ../probe.bash
export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.com

repository() {
  git init -q -b main "$1"
  echo hello >"$1/file"
  git -C "$1" add file
  git -C "$1" commit -qm first
}

commit() {
  repository "$OLDPWD/repository"
  cd "$OLDPWD/repository"
  printf '#!/bin/sh\necho hooked >>"$1"\n' >.git/hooks/commit-msg
  chmod +x .git/hooks/commit-msg file
  git commit -qam second
  git gc -q
  git log --format=%s --summary
}

clone() {
  repository origin
  git clone -q origin copy
  git -C copy worktree add -q ../worktree
  git -C worktree push -q origin HEAD:other
  git -C origin branch
}

global-settings() {
  git config --global probe.word hello
  git config probe.word
}

daemon() {
  repository origin
  serve Ready "$(git --exec-path)/git-daemon" --verbose --export-all --listen=127.0.0.1 --base-path="$PWD"
  git clone -q git://127.0.0.1/origin copy
  cat copy/file
}

credential-cache() {
  printf 'url=https://example.com\nusername=test\npassword=made-up\n' | git credential-cache store
  echo url=https://example.com | git credential-cache get | grep password=
  git credential-cache exit
}

for name in commit clone global-settings daemon credential-cache; do probe $name; done
