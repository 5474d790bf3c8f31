package service

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/textfile"
)

// ErrOtherLogin is a server whose data does not go with the declared login. Waiting cannot help.
var ErrOtherLogin = errors.New("its data was made with another user, password or database; " +
	"go back to those, or start with new data by renaming the service or its cache")

// Script is one of a preset's init scripts, on this machine.
type Script struct{ Name, Path string }

// Scripts lists the scripts that init names: a folder stands for those directly in it, sorted.
func Scripts(preset model.Preset, init []string) (scripts []Script, _ error) {
	endings := []string{".sql", ".sql.gz", ".sh"}
	if preset == model.Mongo {
		endings = []string{".js", ".sh"}
	}
	for _, source := range init {
		candidates := []Script{{filepath.Base(source), source}}
		if entries, err := os.ReadDir(source); err == nil {
			candidates = nil
			for _, entry := range entries {
				candidates = append(candidates, Script{filepath.Base(source) + "/" + entry.Name(), filepath.Join(source, entry.Name())})
			}
		}
		candidates = slices.DeleteFunc(candidates, func(s Script) bool {
			return !slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(s.Name, ending) })
		})
		if len(candidates) == 0 {
			return nil, fmt.Errorf("init has %s, which neither is nor holds a script that ends in %s", source, strings.Join(endings, ", "))
		}
		for _, script := range candidates {
			if strings.Contains(script.Name, "\n") || slices.ContainsFunc(scripts, func(other Script) bool { return other.Name == script.Name }) {
				return nil, fmt.Errorf("init needs a name of its own for each script, on one line, and %q is not; rename %s", script.Name, script.Path)
			}
			scripts = append(scripts, script)
		}
	}
	return scripts, nil
}

// Digest is what a record has of the script.
func (s Script) Digest() (model.InitScript, error) {
	digest, err := hostpath.SHA256(s.Path)
	return model.InitScript{Name: s.Name, Digest: digest}, err
}

// Read calls use with the script's text.
func (s Script) Read(use func(io.Reader) error) error {
	file, err := os.Open(s.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	var text io.Reader = file
	switch filepath.Ext(s.Name) {
	case ".gz":
		text, err = gzip.NewReader(file)
	case ".sh": // a shell takes neither a byte order mark nor CRLF
		var whole []byte
		whole, err = io.ReadAll(file)
		text = bytes.NewReader(textfile.Clean(whole))
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", s.Path, err)
	}
	return use(text)
}

// A Ledger is a file in a preset's data folder. It names the login that the data was made for, and
// the scripts that have run on it, so it lasts exactly as long as that data does. Its methods
// return commands to run in the service.
type Ledger struct {
	Preset model.Preset
	Folder string // in a container; "" for a process
}

// ledgerPrelude leaves its own argument out of "$@".
const ledgerPrelude = `set -e
data=${1:-$SBX_SERVICE_DATA}; ledger=$data/.sbx-init; shift
`

func (l Ledger) command(script string, args ...string) []string {
	return append([]string{"/bin/sh", "-c", ledgerPrelude + script, "sbx", l.Folder}, args...)
}

// Open prints the ledger, whose first line is login if it is new.
func (l Ledger) Open(login string) []string {
	return l.command(`[ -s "$ledger" ] || printf '%s\n' "$1" >"$ledger"; cat "$ledger"`, login)
}

// Run runs the script that is its input, and notes it if it succeeds. It needs [ClientEnv].
func (l Ledger) Run(script string) []string {
	client := map[model.Preset]string{
		model.Postgres: `psql -X -q -v ON_ERROR_STOP=1 -f - >/dev/null`,
		model.MySQL:    `"$(command -v mariadb || echo mysql)" --no-defaults --default-character-set=utf8mb4 -u root "$MYSQL_DATABASE"`,
		model.Mongo: `{ echo 'db = connect(process.env.MONGO_URL);'; cat; } >"$file.js"
mongosh --quiet --nodb --file "$file.js"`,
	}[l.Preset]
	if strings.HasSuffix(script, ".sh") {
		// The official images give one with no #! to bash.
		client = `cat >"$file"; chmod u+x "$file"
if [ "$(head -c 2 "$file")" = '#!' ]; then "$file"; else "$(command -v bash || echo sh)" -e "$file"; fi`
	}
	if l.Preset == model.Postgres && l.Folder == "" {
		client = `export PGDATA="$data/cluster"; ` + client
	}
	return l.command(`file=$data/.sbx-script; trap 'rm -f "$file" "$file.js"' EXIT
`+client+`
printf '%s\n' "$1" >>"$ledger"`, script)
}

// Login is the first line of a ledger.
func Login(s model.Service, a model.Access) string {
	return fmt.Sprintf("login %x", sha256.Sum256([]byte(model.JSONText([]string{s.DataCache(), a.User, a.Password, a.Database}))))
}
