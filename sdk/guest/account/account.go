// Package account looks up a sandbox's users and acts with their permissions. It is
// unstable: it serves the guest and the built-in plugins, and may change in any release.
package account

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Account is a user of the sandbox.
type Account struct {
	UID, GID   int
	groups     []int
	name, Home string // empty if /etc/passwd does not list the user

	// Foreign means that acting as this user needs a change of credentials.
	Foreign bool
}

// Find looks up "user" or "user:group"; empty is the guest's own. It
// reads the files itself, since the sandbox's C library may not be the guest's.
// The account is also in the further groups, which are names or gids.
func Find(spec string, further ...string) (Account, error) {
	user, err := parseAccount(cmp.Or(spec, strconv.Itoa(os.Geteuid())), readTable("/etc/passwd"), readTable("/etc/group"))
	isRoot := os.Geteuid() == 0
	isOwn := err == nil && user.UID == os.Geteuid() && (user.GID == os.Getegid() || !isRoot && !strings.Contains(spec, ":"))
	switch {
	case spec == "" || isOwn:
		user.GID = os.Getegid()
	case !isRoot:
		return Account{}, sdk.Errorf(sdk.CodeUnsupported, "cannot act as %q: this sandbox has one user, uid %d", spec, os.Geteuid())
	default:
		user.Foreign = true
	}
	for _, group := range further {
		gid, _, ok := readTable("/etc/group").find(group)
		if !ok {
			return Account{}, errNoGroup(group)
		}
		user.groups, user.Foreign = append(user.groups, gid), true
	}
	return user, err
}

func errNoGroup(name string) error {
	return sdk.Errorf(sdk.CodeInvalid, "the sandbox's /etc/group has no group %q; give a name from it, or a gid", name)
}

// HomeOf returns the home folder of "user" or "user:group" according to passwd, the
// content of an /etc/passwd. It returns "" if there is none.
func HomeOf(user, passwd string) string {
	name, _, _ := strings.Cut(user, ":")
	found, _ := parseAccount(cmp.Or(name, "0"), parseTable(passwd), nil) // an unknown user has no home
	return found.Home
}

// In returns "user" or "user:group" according to the content of an /etc/passwd and an /etc/group.
func In(user, passwd, group string) (Account, error) {
	return parseAccount(user, parseTable(passwd), parseTable(group))
}

// Current returns this process's user in the form that [Find] takes. It leaves out
// the group if that is the user's default, so that supplementary groups apply too.
func Current() string {
	spec := strconv.Itoa(os.Geteuid())
	if user, err := parseAccount(spec, readTable("/etc/passwd"), nil); err != nil || user.GID != os.Getegid() {
		spec += ":" + strconv.Itoa(os.Getegid())
	}
	return spec
}

// The columns of /etc/passwd and /etc/group.
const (
	columnName    = 0
	columnID      = 2
	columnGID     = 3 // in passwd
	columnMembers = 3 // in group
	columnHome    = 5
)

type table [][]string

func readTable(path string) table {
	// A command may have put a FIFO there. An image may have no such file.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := os.ReadFile(path)
	return parseTable(string(content))
}

func parseTable(content string) table {
	var rows table
	for line := range strings.Lines(content) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) > columnGID {
			rows = append(rows, row)
		}
	}
	return rows
}

// find returns the id that key stands for, and its row if it has one.
func (t table) find(key string) (id int, row []string, ok bool) {
	for _, row := range t {
		if id, ok := parseID(row[columnID]); ok && (row[columnName] == key || row[columnID] == key) {
			return id, row, true
		}
	}
	id, ok = parseID(key)
	return id, nil, ok
}

func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return int(id), err == nil && id != 1<<32-1 // to the kernel, -1 is "unchanged"
}

func parseAccount(spec string, users, groups table) (Account, error) {
	userKey, groupKey, hasGroup := strings.Cut(spec, ":")
	uid, row, ok := users.find(userKey)
	if !ok {
		return Account{}, sdk.Errorf(sdk.CodeInvalid, "the sandbox's /etc/passwd has no user %q; give a name from it, or a uid", userKey)
	}
	user := Account{UID: uid, GID: uid}
	if len(row) > columnHome {
		user.name, user.Home = row[columnName], row[columnHome]
		if gid, ok := parseID(row[columnGID]); ok {
			user.GID = gid
		}
	}
	if hasGroup {
		if user.GID, _, ok = groups.find(groupKey); !ok {
			return Account{}, errNoGroup(groupKey)
		}
		return user, nil
	}
	for _, group := range groups {
		gid, ok := parseID(group[columnID])
		if ok && user.name != "" && slices.Contains(strings.Split(group[columnMembers], ","), user.name) {
			user.groups = append(user.groups, gid)
		}
	}
	return user, nil
}

// Variables returns HOME, USER and LOGNAME for the user.
func (a Account) Variables() map[string]string {
	variables := map[string]string{"HOME": cmp.Or(a.Home, "/")}
	if a.name != "" {
		variables["USER"], variables["LOGNAME"] = a.name, a.name
	}
	return variables
}

// Credential is nil if a child process already runs as the user.
func (a Account) Credential() *syscall.Credential {
	if !a.Foreign {
		return nil
	}
	credential := &syscall.Credential{Uid: uint32(a.UID), Gid: uint32(a.GID)}
	for _, gid := range a.groups {
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	return credential
}

// MakeOwnDir makes a folder and chowns it to the user, unless it is mounted read-only.
func (a Account) MakeOwnDir(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil || !a.Foreign {
		return err
	}
	if err := os.Chown(dir, a.UID, a.GID); !errors.Is(err, syscall.EROFS) {
		return err
	}
	return nil
}

// Do runs work with the user's file permissions. Goroutines that work starts
// do not have them.
func (a Account) Do(work func() error) error {
	if !a.Foreign {
		return work()
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		groups, _ := os.Getgroups() // root needs none
		err := assumeFileRights(a)
		if err == nil {
			err = work()
		}
		// A thread that stays locked ends with the goroutine. That is the last
		// resort, since a limit on processes may leave no room for another.
		if assumeFileRights(Account{UID: os.Geteuid(), GID: os.Getegid(), groups: groups}) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}
