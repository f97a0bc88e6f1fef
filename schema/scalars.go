package schema

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/docker/go-units"
)

// parser is a field type that has many spellings and one canonical value.
type parser interface{ parse(text string) error }

// Bytes is a size. Every unit is a power of 1024, as it is to Docker.
type Bytes int64

func (b *Bytes) parse(text string) error {
	size, err := units.RAMInBytes(strings.TrimSpace(text))
	if err != nil || size < 0 {
		return fmt.Errorf(`%q is not a size; write one such as "512MiB"`, text)
	}
	*b = Bytes(size)
	return nil
}

func (b Bytes) String() string {
	if b < 0 {
		return "unlimited"
	}
	names := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for len(names) > 1 && b != 0 && b%1024 == 0 {
		b, names = b/1024, names[1:]
	}
	return strconv.FormatInt(int64(b), 10) + names[0]
}

// Duration is a length of time. JSON and policies see it in seconds.
type Duration time.Duration

func (d *Duration) parse(text string) error {
	spelled := strings.ReplaceAll(text, " ", "")
	if _, err := strconv.ParseFloat(spelled, 64); err == nil {
		spelled += "s"
	}
	length, err := time.ParseDuration(spelled)
	if err != nil || length < 0 || length > 0 && length < time.Millisecond {
		return fmt.Errorf(`%q is not a duration of 1ms or more; write one such as "30s" or "1h30m"`, text)
	}
	*d = Duration(length.Round(time.Millisecond))
	return nil
}

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalJSON writes seconds.
func (d Duration) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, time.Duration(d).Seconds(), 'f', -1, 64), nil
}

// UnmarshalJSON reads seconds.
func (d *Duration) UnmarshalJSON(data []byte) error {
	seconds, err := strconv.ParseFloat(string(data), 64)
	*d = Duration(math.Round(seconds*1e3)) * Duration(time.Millisecond)
	return err
}

// InnerPath is a clean absolute path inside a sandbox or an image.
type InnerPath string

func (p *InnerPath) parse(text string) error {
	if !path.IsAbs(text) {
		return fmt.Errorf("%q is inside the sandbox, so it must start with a slash", text)
	}
	*p = InnerPath(path.Clean(text))
	return nil
}

// MountPoint is an InnerPath, or a path under "~", the sandbox's home.
type MountPoint string

func (p *MountPoint) parse(text string) error {
	if HostPath(text).inHome() {
		if *p = MountPoint(cleanHostPath(text)); strings.HasPrefix(string(*p)+"/", "~/../") {
			return fmt.Errorf("%q leaves the home; write the whole path", text)
		}
		return nil
	}
	return (*InnerPath)(p).parse(text)
}

// In returns the absolute path, for a sandbox with that home.
func (p MountPoint) In(home string) string {
	if rest, inHome := strings.CutPrefix(string(p), "~"); inHome {
		return path.Join(home, rest)
	}
	return string(p)
}

// Pattern is a glob in which ** crosses folders.
type Pattern string

func (p *Pattern) parse(text string) error {
	if len(text) > 1 {
		text = strings.TrimSuffix(text, "/")
	}
	if text == "" || !doublestar.ValidatePattern(text) {
		return fmt.Errorf("%q is not a pattern; use *, ?, ** and balanced [] or {}", text)
	}
	const mostChoices = 10_000
	choices := 1
	for _, group := range strings.Split(text, "{")[1:] {
		if choices *= 1 + strings.Count(group, ","); choices > mostChoices {
			return fmt.Errorf("%q multiplies out to more than %d patterns; use * for some of its {}", text, mostChoices)
		}
	}
	*p = Pattern(text)
	return nil
}

// User is USER or USER:GROUP. In a planned sandbox both are numbers.
type User string

func (u *User) parse(text string) error {
	parts := strings.Split(text, ":")
	for i, part := range parts {
		id, err := strconv.ParseInt(part, 10, 64)
		numeric := err == nil || errors.Is(err, strconv.ErrRange)
		if len(parts) > 2 || part == "" || strings.ContainsAny(part, " \t\n") || numeric && (id < 0 || id > math.MaxInt32) {
			return fmt.Errorf(`%q is not a user; write a name, "1000" or "1000:1000"`, text)
		}
		if numeric {
			parts[i] = strconv.FormatInt(id, 10)
		}
	}
	*u = User(strings.Join(parts, ":"))
	return nil
}

// IDs returns the user and group numbers, if no name needs looking up.
// With no group, the group's number is the user's.
func (u User) IDs() (uid, gid int, ok bool) {
	user, group, hasGroup := strings.Cut(string(u), ":")
	if !hasGroup {
		group = user
	}
	uid, userOK := accountID(user)
	gid, groupOK := accountID(group)
	return uid, gid, userOK && groupOK
}

func accountID(text string) (int, bool) {
	id, err := strconv.Atoi(text)
	return id, err == nil || text == "root"
}

// IsRoot reports whether the user is known to be root.
func (u User) IsRoot() bool {
	user, _, _ := strings.Cut(string(u), ":")
	id, known := accountID(user)
	return known && id == 0
}

// UserOf spells a user and a group canonically.
func UserOf(uid, gid int) User { return User(strconv.Itoa(uid) + ":" + strconv.Itoa(gid)) }

// Port is a published port, spelled ADDRESS:HOST_PORT:PORT/PROTOCOL.
type Port string

// Split returns where the port listens on the host, and where it leads.
func (p Port) Split() (host netip.AddrPort, inside uint16, protocol string) {
	rest, protocol, _ := strings.Cut(string(p), "/")
	at := strings.LastIndexByte(rest, ':')
	host, _ = netip.ParseAddrPort(rest[:max(at, 0)])
	number, _ := strconv.ParseUint(rest[at+1:], 10, 16)
	return host, uint16(number), protocol
}

// Collides reports whether the two cannot listen on one host at once.
func (p Port) Collides(other Port) bool {
	a, _, protocolA := p.Split()
	b, _, protocolB := other.Split()
	overlap := a.Addr() == b.Addr() || a.Addr().Is4() == b.Addr().Is4() && (a.Addr().IsUnspecified() || b.Addr().IsUnspecified())
	return protocolA == protocolB && a.Port() == b.Port() && overlap
}

func (p *Port) parse(text string) error {
	rest, protocol, hasProtocol := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "/")
	if !hasProtocol {
		protocol = "tcp"
	}
	address, outer, inner := "127.0.0.1", rest, rest
	if at := strings.LastIndexByte(rest, ':'); at >= 0 {
		outer, inner = rest[:at], rest[at+1:]
		if host, port, err := net.SplitHostPort(outer); err == nil {
			address, outer = strings.Replace(host, "localhost", address, 1), port
		}
	}
	ip, ipErr := netip.ParseAddr(address)
	hostPort, outerErr := strconv.ParseUint(outer, 10, 16)
	port, innerErr := strconv.ParseUint(inner, 10, 16)
	if errors.Join(ipErr, outerErr, innerErr) != nil || hostPort == 0 || port == 0 || protocol != "tcp" && protocol != "udp" {
		return fmt.Errorf(`%q is not a port to publish; write "8080:80", "0.0.0.0:8080:80" or "5353:53/udp", with ports from 1 to 65535`, text)
	}
	*p = Port(fmt.Sprintf("%s:%d/%s", netip.AddrPortFrom(ip.Unmap(), uint16(hostPort)), port, protocol))
	return nil
}

// Device is a host device, spelled HOST_PATH:PATH:PERMISSIONS.
type Device string

var devicePattern = regexp.MustCompile(`^(/[^:]+)(?::(/[^:]+))?(?::([rwm]+))?$`)

// Split returns the device's three parts.
func (d Device) Split() (host, inside, permissions string) {
	host, rest, _ := strings.Cut(string(d), ":")
	inside, permissions, _ = strings.Cut(rest, ":")
	return host, inside, permissions
}

func (d *Device) parse(text string) error {
	match := devicePattern.FindStringSubmatch(text)
	if match == nil {
		return fmt.Errorf(`%q is not a device; write "/dev/fuse" or "/dev/fuse:/dev/fuse:rw"`, text)
	}
	inside, permissions := match[2], ""
	if inside == "" {
		inside = match[1]
	}
	for _, letter := range "rwm" {
		if match[3] == "" || strings.ContainsRune(match[3], letter) {
			permissions += string(letter)
		}
	}
	*d = Device(path.Clean(match[1]) + ":" + path.Clean(inside) + ":" + permissions)
	return nil
}

// Capability is a Linux capability in upper case with no CAP_, or ALL.
type Capability string

const capabilityNames = `ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN
	DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE
	MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN
	SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM`

// CapabilityNamed returns the canonical form of any spelling of a capability.
func CapabilityNamed(text string) Capability {
	return Capability(strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "CAP_"))
}

func (c *Capability) parse(text string) error {
	*c = CapabilityNamed(text)
	if names := strings.Fields(capabilityNames); !slices.Contains(names, string(*c)) {
		return fmt.Errorf("%q is not a Linux capability.%s", text, DidYouMean(string(*c), names))
	}
	return nil
}

// Restart says when a sandbox that has ended starts again.
type Restart string

// The restart settings that need telling apart.
const (
	RestartNo        Restart = "no"
	RestartOnFailure Restart = "on-failure"
)

func (r *Restart) parse(text string) error {
	return oneOf(r, text, RestartNo, RestartOnFailure, "always", "unless-stopped")
}

// OnDrift says what apply does about a sandbox that has left its baseline.
type OnDrift string

// The responses to a departure.
const (
	OnDriftReport  OnDrift = "report"
	OnDriftStop    OnDrift = "stop"
	OnDriftReplace OnDrift = "replace"
)

func (o *OnDrift) parse(text string) error {
	return oneOf(o, text, OnDriftReport, OnDriftStop, OnDriftReplace)
}

// Delivery is the form in which a sandbox gets a secret.
type Delivery string

// The forms of delivery.
const (
	AsEnv  Delivery = "env"
	AsFile Delivery = "file"
	// AsCredential is no delivery at all, and cannot be written.
	AsCredential Delivery = "credential"
)

func (d *Delivery) parse(text string) error { return oneOf(d, text, AsEnv, AsFile) }

func oneOf[T ~string](into *T, text string, choices ...T) error {
	*into = T(strings.ToLower(strings.TrimSpace(text)))
	if !slices.Contains(choices, *into) {
		return fmt.Errorf("%q is not one of %q", text, choices)
	}
	return nil
}
