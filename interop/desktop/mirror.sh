#!/bin/sh
# Makes the folder $1 an apt repository of the packages that the Dockerfile $2 installs, with all
# that they depend on. They come from this machine's mirror, which the rig cannot reach.
set -eu

packages=$(sed -n '/apt-get install/,/&& rm /{ /&&/d; s/\\$//; p; }' "$2")
mkdir -p "$1/partial"
cd "$1"
# shellcheck disable=SC2086 # a word is a package
apt-get install -qq --download-only --no-install-recommends -o APT::Sandbox::User=root \
  -o Dir::State::status=/dev/null -o Dir::Cache="$PWD" -o Dir::Cache::archives="$PWD" \
  -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Debug::NoLocking=1 $packages

for deb in *.deb; do
  dpkg-deb --field "$deb"
  printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$deb" "$(stat -c %s "$deb")" "$(sha256sum <"$deb" | cut -d ' ' -f 1)"
done >Packages
