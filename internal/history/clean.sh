# sbx's stand-in for a clean filter of the host, such as Git LFS's. It turns a file
# that is as the host has it into what the commit stores, and passes any other through.
content=$(mktemp) || exit
trap 'rm -f "$content"' EXIT
cat >"$content" || exit
stored=${0%/*}/stored/$(git hash-object --no-filters --stdin <"$content")
if [ -f "$stored" ] && read -r blob <"$stored" && git cat-file blob "$blob" 2>/dev/null; then
	exit
fi
cat "$content"
