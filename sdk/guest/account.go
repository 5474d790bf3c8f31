package guest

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

// account is a user of the sandbox.
type account struct {
	uid, gid   int
	groups     []int
	name, home string // empty if /etc/passwd does not list the user

	// foreign says that acting as this user takes a change of credentials.
	foreign bool
}

// findAccount looks up "user" or "user:group"; empty is the guest's own. It
// reads the files itself, since the sandbox's C library may not be the guest's.
func findAccount(spec string) (account, error) {
	user, err := parseAccount(cmp.Or(spec, strconv.Itoa(os.Geteuid())), readTable("/etc/passwd"), readTable("/etc/group"))
	isRoot := os.Geteuid() == 0
	isOwn := err == nil && user.uid == os.Geteuid() && (user.gid == os.Getegid() || !isRoot && !strings.Contains(spec, ":"))
	switch {
	case spec == "" || isOwn:
		user.gid = os.Getegid()
	case !isRoot:
		return account{}, sdk.Errorf(sdk.CodeUnsupported, "cannot act as %q: this sandbox has one user, uid %d", spec, os.Geteuid())
	default:
		user.foreign = true
	}
	return user, err
}

// HomeOf returns the home that the content of an /etc/passwd gives to a
// [Config.User], or "" if it gives none.
func HomeOf(user, passwd string) string {
	name, _, _ := strings.Cut(user, ":")
	found, _ := parseAccount(cmp.Or(name, "0"), parseTable(passwd), nil) // an unknown user has no home
	return found.home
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

func parseAccount(spec string, users, groups table) (account, error) {
	userKey, groupKey, hasGroup := strings.Cut(spec, ":")
	uid, row, ok := users.find(userKey)
	if !ok {
		return account{}, sdk.Errorf(sdk.CodeInvalid, "the sandbox's /etc/passwd has no user %q; give a name from it, or a uid", userKey)
	}
	user := account{uid: uid, gid: uid}
	if len(row) > columnHome {
		user.name, user.home = row[columnName], row[columnHome]
		if gid, ok := parseID(row[columnGID]); ok {
			user.gid = gid
		}
	}
	if hasGroup {
		if user.gid, _, ok = groups.find(groupKey); !ok {
			return account{}, sdk.Errorf(sdk.CodeInvalid, "the sandbox's /etc/group has no group %q; give a name from it, or a gid", groupKey)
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

func (a account) variables() map[string]string {
	variables := map[string]string{"HOME": cmp.Or(a.home, "/")}
	if a.name != "" {
		variables["USER"], variables["LOGNAME"] = a.name, a.name
	}
	return variables
}

func (a account) credential() *syscall.Credential {
	if !a.foreign {
		return nil
	}
	credential := &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid)}
	for _, gid := range a.groups {
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	return credential
}

// claim makes a folder that belongs to the user, unless it is mounted read-only.
func (a account) claim(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil || !a.foreign {
		return err
	}
	if err := os.Chown(dir, a.uid, a.gid); !errors.Is(err, syscall.EROFS) {
		return err
	}
	return nil
}

// do runs work with the user's rights over files. Goroutines that work starts
// do not have them.
func (a account) do(work func() error) error {
	if !a.foreign {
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
		if assumeFileRights(account{uid: os.Geteuid(), gid: os.Getegid(), groups: groups}) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}
