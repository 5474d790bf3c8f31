# Starts a server for each client of probes.bash, and prints a line once all of them answer.
set -eu
ssh-keygen -q -t ed25519 -N '' -f ../key
"$(command -v sshd)" -f /dev/null -h "$PWD/../key" -o ListenAddress=192.0.2.7:2222 \
  -o "AuthorizedKeysFile=$PWD/../key.pub" -o StrictModes=no -o PidFile=none
git init -q ~/repository
git -C ~/repository -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m served

postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1)
"$postgres/initdb" --no-sync --auth=trust ~/database >/dev/null
echo 'host all all all trust' >>~/database/pg_hba.conf
"$postgres/pg_ctl" start -s -D ~/database -l ~/database.log -o '-h 192.0.2.7 -k ""'

until ssh-keyscan -p 2222 192.0.2.7 >/dev/null 2>&1; do :; done
exec python3 servers.py
