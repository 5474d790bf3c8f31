package pairnet

import "golang.org/x/sys/unix"

// Option is a socket option that a pair lacks, or would get wrong.
type Option struct{ Level, Name int32 }

var (
	v6Only    = Option{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY}
	reusePort = Option{unix.SOL_SOCKET, unix.SO_REUSEPORT}
)

// defaults has the options of TCP that can be read back, with Linux's values.
func defaults(option Option) (value int32, known bool) {
	switch option {
	case v6Only, reusePort, Option{unix.IPPROTO_IP, unix.IP_TOS}, Option{unix.IPPROTO_IPV6, unix.IPV6_TCLASS},
		Option{unix.IPPROTO_TCP, unix.TCP_NODELAY}, Option{unix.IPPROTO_TCP, unix.TCP_CORK},
		Option{unix.IPPROTO_TCP, unix.TCP_QUICKACK}, Option{unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT}:
		return 0, true
	case Option{unix.IPPROTO_IP, unix.IP_TTL}, Option{unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS}:
		return 64, true
	case Option{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE}:
		return 7200, true
	case Option{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL}:
		return 75, true
	case Option{unix.IPPROTO_TCP, unix.TCP_KEEPCNT}:
		return 9, true
	default:
		return 0, false
	}
}

// SetOption is setsockopt(2). Only the options that decide who may share a port have an effect.
func (s *Socket) SetOption(option Option, value int32) error {
	if s.family == unix.AF_UNIX {
		return unix.EOPNOTSUPP
	}
	if _, known := defaults(option); known {
		if s.options == nil {
			s.options = map[Option]int32{}
		}
		s.options[option] = value
	}
	return nil
}

// Option is getsockopt(2).
func (s *Socket) Option(option Option) (int32, error) {
	switch option {
	case Option{unix.SOL_SOCKET, unix.SO_DOMAIN}:
		return int32(s.family), nil
	case Option{unix.SOL_SOCKET, unix.SO_PROTOCOL}:
		return when(s.family != unix.AF_UNIX, unix.IPPROTO_TCP), nil
	case Option{unix.SOL_SOCKET, unix.SO_ACCEPTCONN}:
		return when(s.state == listening, 1), nil
	}
	if value, isSet := s.options[option]; isSet {
		return value, nil
	}
	if value, known := defaults(option); known && s.family != unix.AF_UNIX {
		return value, nil
	}
	return 0, unix.ENOPROTOOPT
}

func when(condition bool, value int32) int32 {
	if condition {
		return value
	}
	return 0
}

func (s *Socket) reusesAddress() bool {
	value, err := unix.GetsockoptInt(s.near, unix.SOL_SOCKET, unix.SO_REUSEADDR)
	return err == nil && value != 0
}
