package apparmor

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const attributes = "/proc/thread-self/attr/apparmor/"

// CanInstall reports whether this host's kernel and parser take a Profile.
func CanInstall() bool {
	for _, path := range []string{"/sys/kernel/security/apparmor", folder + "/" + abi, parser} {
		if _, err := os.Stat(path); err != nil {
			return false
		}
	}
	return true
}

// Held reports whether this process is under a Profile.
func Held() bool {
	label, _ := os.ReadFile(attributes + "current")
	return ownLabel.Match(label)
}

// LeaveOnExec makes the next program that this thread or its child executes unconfined, if the process
// is under a Profile. The caller has locked the thread. no_new_privs does not prevent the change.
func LeaveOnExec() error {
	if !Held() {
		return nil
	}
	const request = "exec unconfined"
	err := os.WriteFile(attributes+"exec", []byte(request), 0)
	// Inside another sandbox /proc may not be writable. The system call is only in Linux 6.8 and later.
	if err != nil && setExecAttribute(request) != nil {
		return fmt.Errorf("leaving sbx's AppArmor profile: %w", err)
	}
	return nil
}

func setExecAttribute(request string) error {
	const apparmorID, execAttribute = 104, 101 // LSM_ID_APPARMOR, LSM_ATTR_EXEC

	attribute := struct { // struct lsm_ctx
		id, flags, size, valueSize uint64
		value                      [32]byte
	}{id: apparmorID}
	attribute.size, attribute.valueSize = uint64(unsafe.Sizeof(attribute)), uint64(copy(attribute.value[:], request)+1)
	if _, _, errno := unix.Syscall6(unix.SYS_LSM_SET_SELF_ATTR, execAttribute, uintptr(unsafe.Pointer(&attribute)), unsafe.Sizeof(attribute), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// Outside calls start so that the programs it starts do not inherit a Profile.
func Outside(start func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := LeaveOnExec()
		if err == nil {
			err = start()
		}
		result <- err
	}()
	return <-result
}
