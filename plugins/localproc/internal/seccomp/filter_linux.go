package seccomp

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rule applies an action to a system call whose arguments pass every test. The first rule that
// matches decides. A call that matches none is allowed.
type rule struct {
	call   uint32
	action action
	tests  []test
}

type action uint32

const (
	allow       action = unix.SECCOMP_RET_ALLOW
	notify      action = unix.SECCOMP_RET_USER_NOTIF
	forbid             = action(unix.SECCOMP_RET_ERRNO | unix.EPERM)
	unsupported        = action(unix.SECCOMP_RET_ERRNO | unix.EOPNOTSUPP)

	// missing makes programs fall back as they would on an older kernel.
	missing = action(unix.SECCOMP_RET_ERRNO | unix.ENOSYS)
)

// lastKnownCall is the newest call that the rules were written for. A later
// one could be a new way to do what they forbid.
const lastKnownCall = unix.SYS_RSEQ_SLICE_YIELD

// test masks and compares 32 bits of struct seccomp_data.
type test struct {
	offset, mask, value uint32
	equal               bool
}

// The layout of struct seccomp_data.
const (
	callOffset      = 0
	archOffset      = 4
	argumentsOffset = 16
)

// is reads an argument's low half, as the kernel does for an int.
func is(argument int, value uint32) test {
	return test{offset: argumentsOffset + 8*uint32(argument), mask: ^uint32(0), value: value, equal: true}
}

func isNot(argument int, value uint32) test {
	t := is(argument, value)
	t.equal = false
	return t
}

func hasAny(argument int, bits uint32) test { return isNot(argument, 0).masked(bits) }

func (t test) masked(mask uint32) test {
	t.mask = mask
	return t
}

func (t test) highHalf() test {
	t.offset += 4
	return t
}

func (v action) when(call uint32, tests ...test) rule { return rule{call, v, tests} }

func (v action) always(calls ...uint32) []rule {
	rules := make([]rule, len(calls))
	for i, call := range calls {
		rules[i] = v.when(call)
	}
	return rules
}

const jump = unix.BPF_JMP | unix.BPF_K

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func ret(v action) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: uint32(v)}
}

// onlyNativeCalls goes before the rules, which calls with another architecture's numbers would bypass.
// Its second check also rejects x32's.
func onlyNativeCalls() []unix.SockFilter {
	return []unix.SockFilter{
		load(archOffset),
		{Code: jump | unix.BPF_JEQ, K: auditArch, Jt: 1},
		ret(unix.SECCOMP_RET_KILL_PROCESS),
		load(callOffset),
		{Code: jump | unix.BPF_JGT, K: lastKnownCall, Jf: 1},
		ret(missing),
	}
}

func assemble(rules []rule) (program []unix.SockFilter) {
	for _, r := range rules {
		const testLength = 3
		program = append(program, load(callOffset), unix.SockFilter{Code: jump | unix.BPF_JEQ, K: r.call, Jf: uint8(testLength*len(r.tests) + 1)})
		for i, t := range r.tests {
			compare := unix.SockFilter{Code: jump | unix.BPF_JEQ, K: t.value, Jf: uint8(testLength*(len(r.tests)-1-i) + 1)}
			if !t.equal {
				compare.Jt, compare.Jf = compare.Jf, 0
			}
			program = append(program, load(t.offset), unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: t.mask}, compare)
		}
		program = append(program, ret(r.action))
	}
	return append(program, ret(allow))
}

// install returns the listener, if the flags ask for one.
func install(rules []rule, flags uintptr) (int, error) {
	if auditArch == 0 {
		return -1, errors.New("sbx has no system call filter for " + runtime.GOARCH)
	}
	return installProgram(append(onlyNativeCalls(), assemble(rules)...), flags)
}

func installProgram(program []unix.SockFilter, flags uintptr) (int, error) {
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&header)))
	if errno != 0 {
		return -1, fmt.Errorf("filtering system calls: %w", errno)
	}
	return int(listener), nil
}
